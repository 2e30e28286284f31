#version 460
// RoI align. One invocation computes four channels of one bin, from one part (y) of its samples. A
// region whose image is out of range gives 0 and is reported.
//
// variant narrow: NARROW
#include "include/prelude.glsl"
#include "include/fault.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint DTYPE = TYPE_F32;
layout(constant_id = 2) const uint OUTPUT_TYPE = TYPE_F32;
layout(constant_id = 3) const uint INDEX_TYPE = TYPE_I32;
// The order of the target and of the invocations, and whether four channels are one access.
layout(constant_id = 4) const bool CHANNELS_LAST = false;
layout(constant_id = 5) const bool VECTORS = false;
layout(constant_id = 6) const bool TAKES_MAX = false;
layout(push_constant) uniform Arguments {
    In source, regions, indices;
    Out target;
    Fault fault;
    uint count, images, channels, height, width, bins_y, bins_x;
    uint strides[4];
    // Along each axis of a bin; 0 for one in each pixel.
    uint samples;
    uint aligned, parts, target_len, max_part_samples;
    float scale;
};

#include "include/elements.glsl"
#include "include/math.glsl"

// One bin along one axis. Its sample `i` lies at start + (i + 0.5) * size / all.
struct Bin {
    float start, size, all;
    // The samples that may lie in the image. A region can be far larger than that.
    float first;
    uint taken;
};

// Rounded as on a CPU: the number of samples, and whether one is inside the image, turn on the last bit.
float quotient(float a, float b) { return nearest_quotient(a, b, a / b); }

Bin bin_along(float low, float high, uint bins, uint index, uint side) {
    float shift = aligned != 0 ? 0.5 : 0.0;
    precise float begin = low * scale - shift, extent = high * scale - shift - begin;
    float size = quotient(aligned != 0 ? extent : maximum(extent, 1.0), float(bins));
    precise float start = begin + float(index) * size;
    if (samples != 0) return Bin(start, size, float(samples), 0.0, samples);
    float all = max(ceil(size), 0.0);
    if (!(all > 1.0)) return Bin(start, size, all, 0.0, uint(all == 1.0));
    // The samples lie more than half a pixel apart.
    vec2 range = clamp(floor((vec2(-2.0, float(side) + 2.0) - start) * (all / size)), 0.0, all);
    return Bin(start, size, all, range.x, uint(clamp(range.y - range.x, 0.0, 2.0 * float(side) + 10.0)));
}

// The two pixels around a sample, and their weights.
struct Taps { uvec2 pixels; vec2 weights; bool inside; };

Taps taps_of(Bin bin, uint index, uint side) {
    precise float reach = (bin.first + float(index) + 0.5) * bin.size;
    precise float place = bin.start + quotient(reach, bin.all);
    bool inside = place >= -1.0 && place <= float(side);
    place = inside ? clamp(place, 0.0, float(side - 1)) : 0.0;
    float share = place - floor(place);
    return Taps(min(uint(place) + uvec2(0, 1), side - 1), vec2(1.0 - share, share), inside);
}

vec4 load_channels(uint pixel, uint channel) {
    if (VECTORS) return uintBitsToFloat(load4(uvec2(source), DTYPE, pixel + channel));
    vec4 values;
    UNROLLED(i, 4) values[i] = load_float(source, DTYPE, pixel + min(channel + i, channels - 1) * strides[1]);
    return values;
}

vec4 combined(vec4 a, vec4 b) {
    if (!TAKES_MAX) return a + b;
    return vec4(maximum(a.x, b.x), maximum(a.y, b.y), maximum(a.z, b.z), maximum(a.w, b.w));
}

vec4 pooled(uint image, uint channel, Bin rows, Bin columns) {
    uint total = rows.taken * columns.taken, part_len = (total + parts - 1) / parts;
    uint first = min(gl_WorkGroupID.y * part_len, total), end = min(first + part_len, total);
    // Samples outside the image count as zeros.
    bool has_zeros = total == 0 || float(rows.taken) < rows.all || float(columns.taken) < columns.all;
    vec4 result = vec4(TAKES_MAX && !has_zeros ? -INFINITY : 0.0);
    uint row = first / max(columns.taken, 1), column = first - row * columns.taken;
    Taps y = taps_of(rows, row, height);
    for (uint sample_index = first; sample_index < end; sample_index++) {
        Taps x = taps_of(columns, column, width);
        vec4 value = vec4(TAKES_MAX ? -INFINITY : 0.0);
        UNROLLED(corner, 4) {
            uint pixel = image * strides[0] + y.pixels[corner / 2] * strides[2] + x.pixels[corner % 2] * strides[3];
            value = combined(value, y.weights[corner / 2] * x.weights[corner % 2] * load_channels(pixel, channel));
        }
        result = combined(result, y.inside && x.inside ? value : vec4(0));
        if (++column == columns.taken) {
            column = 0;
            y = taps_of(rows, ++row, height);
        }
    }
    return TAKES_MAX || total == 0 ? result : result / rows.all / columns.all;
}

void main() {
    uint item = gl_GlobalInvocationID.x, quads = (channels + 3) / 4, bins = bins_y * bins_x;
    if (item >= count) return;
    uint region = item / (quads * bins), rest = item - region * quads * bins;
    uint channel = 4 * (CHANNELS_LAST ? rest % quads : rest / bins), bin = CHANNELS_LAST ? rest / quads : rest % bins;
    vec4 box;
    UNROLLED(i, 4) box[i] = uintBitsToFloat(regions.words[4 * region + i]);
    Bin rows = bin_along(box.y, box.w, bins_y, bin / bins_x, height), columns = bin_along(box.x, box.z, bins_x, bin % bins_x, width);
    uvec2 image = load_wide(uvec2(indices), INDEX_TYPE, region);

    vec4 result = vec4(0);
    if (image.y != 0 || image.x >= images) {
        report_fault(fault, FAULT_ROI_IMAGE);
    } else if (max(magnitude_bits(rows.start), magnitude_bits(columns.start)) >= INFINITY_BITS) {
        result = vec4(NAN);
    } else if (float(rows.taken) * float(columns.taken) > float(parts) * float(max_part_samples)) {
        report_fault(fault, FAULT_ROI_SAMPLES);
    } else {
        result = pooled(image.x, channel, rows, columns);
    }

    uint place = gl_WorkGroupID.y * target_len + region * channels * bins + (CHANNELS_LAST ? bin * channels + channel : channel * bins + bin);
    if (VECTORS) {
        store4(uvec2(target), OUTPUT_TYPE, place, floatBitsToUint(result));
    } else {
        UNROLLED(i, 4) if (channel + i < channels) store_float(target, OUTPUT_TYPE, place + i * (CHANNELS_LAST ? 1 : bins), result[i]);
    }
}
