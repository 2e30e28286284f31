"""torchvision's detectors, with all their post-processing, and the images that they get.

The weights are seeded random ones. Batch norms get the statistics of the image, and the classifier
is drawn until the best scores lie far apart, so that rounding decides neither which objects are
found nor their order.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sources import cached
from stepping import Arrays

DETECTIONS = 6
# The least ratio of one detection's score to the next one's.
SEPARATION = 1.03
PACKAGES = ["torch", "torchvision", "onnx"]


def picture(height: int, width: int) -> NDArray[Any]:
    """Coloured rectangles on noise, as `[3, height, width]` from 0 to 1."""
    random = np.random.default_rng(0)
    image = random.uniform(0.4, 0.6, (3, height, width)).astype(np.float32)
    for _ in range(12):
        top, left = random.integers(0, [height - 16, width - 16])
        rows, columns = random.integers(12, [height // 2, width // 2])
        image[:, top : top + rows, left : left + columns] = random.random((3, 1, 1))
    return image


def ssdlite_images() -> list[Arrays]:
    return [{"image": picture(240, 300)}]


def mask_rcnn_images() -> list[Arrays]:
    return [{"image": picture(100, 120)}]


def calibrate(model: Any, run: Callable[[], object]) -> None:
    """Gives each batch norm the statistics that it meets in `run`, as training would have."""
    import torch

    def measure(norm: Any, inputs: tuple[Any]) -> None:
        # One variance for all channels: a nearly constant one would magnify rounding errors.
        norm.running_mean.copy_(inputs[0].mean((0, 2, 3)) * 0.5)
        norm.running_var.fill_(inputs[0].square().mean())

    norms = [module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)]
    hooks = [norm.register_forward_pre_hook(measure) for norm in norms]
    run()
    for hook in hooks:
        hook.remove()


def rescale(layer: Any, deviation: float, run: Callable[[], object]) -> None:
    """Scales a layer's weights so that its results in `run` have this standard deviation."""
    results: list[Any] = []
    layer.bias.zero_()
    hook = layer.register_forward_hook(lambda _, __, result: results.append(result.std()))
    run()
    hook.remove()
    layer.weight.mul_(deviation / results[0])


def separate(draw: Callable[[], object], detect: Callable[[], Any]) -> float:
    """Calls `draw` until the best scores lie apart, and returns the threshold that leaves those."""
    for _ in range(500):
        draw()
        scores = detect()["scores"][: DETECTIONS + 1]
        if len(scores) > DETECTIONS and (scores[:-1] / scores[1:]).min() > SEPARATION:
            return float(scores[-2:].mean())
    raise OSError("no weights gave detections that lie apart")


def export(model: Any, image: Any, outputs: list[str], folder: Path) -> Path:
    import torch

    torch.onnx.export(
        model,
        ([image],),
        str(folder / "model.onnx"),
        input_names=["image"],
        output_names=outputs,
        dynamic_axes={"image": {1: "height", 2: "width"}} | {n: {0: "count"} for n in outputs},
        opset_version=17,
        dynamo=False,
    )
    return folder / "model.onnx"


def ssdlite() -> Path:
    def make(folder: Path) -> Path:
        import torch
        from torchvision.models.detection import ssdlite320_mobilenet_v3_large

        torch.manual_seed(0)
        model = ssdlite320_mobilenet_v3_large(weights_backbone=None, score_thresh=0.1).eval()
        image = torch.from_numpy(ssdlite_images()[0]["image"])
        classes, boxes = model.head.classification_head, model.head.regression_head

        def detect() -> Any:
            return model([image])[0]

        def draw() -> None:
            for block in classes.module_list:
                block[-1].bias.normal_(0, 0.5)
                # Most anchors are background, the first of each one's classes.
                block[-1].bias[:: classes.num_columns] = 8

        with torch.no_grad():
            for module in model.modules():
                if isinstance(module, torch.nn.Conv2d):
                    torch.nn.init.kaiming_normal_(module.weight)
            calibrate(model, detect)
            for block in *classes.module_list, *boxes.module_list:
                rescale(block[-1], 1, detect)
            model.score_thresh = separate(draw, detect)
        return export(model, image, ["boxes", "scores", "labels"], folder)

    return cached("ssdlite", PACKAGES, make)


def mask_rcnn() -> Path:
    def make(folder: Path) -> Path:
        import torch
        from torchvision.models.detection import maskrcnn_resnet50_fpn

        torch.manual_seed(0)
        model = maskrcnn_resnet50_fpn(
            weights_backbone=None,
            min_size=128,
            max_size=160,
            rpn_pre_nms_top_n_test=200,
            rpn_post_nms_top_n_test=50,
            box_detections_per_img=2 * DETECTIONS,
        ).eval()
        image = torch.from_numpy(mask_rcnn_images()[0]["image"])
        heads = model.roi_heads

        def detect() -> Any:
            return model([image])[0]

        with torch.no_grad():
            calibrate(model, detect)
            rescale(model.rpn.head.cls_logits, 1, detect)
            rescale(model.rpn.head.bbox_pred, 0.2, detect)
            rescale(heads.box_predictor.cls_score, 2, detect)
            rescale(heads.box_predictor.bbox_pred, 1, detect)
            rescale(heads.mask_predictor.mask_fcn_logits, 2, detect)
            heads.score_thresh = separate(heads.box_predictor.cls_score.bias.normal_, detect)
        return export(model, image, ["boxes", "labels", "scores", "masks"], folder)

    return cached("mask-rcnn", PACKAGES, make)
