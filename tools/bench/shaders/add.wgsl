// f32 addition for wgpu. One invocation adds one vec4, and one workgroup 1,024 consecutive elements.
// There are two entry points because WebGPU forbids binding one buffer as both input and output.

const LOCAL_SIZE = 256u;

@group(0) @binding(0) var<storage, read_write> sum: array<vec4f>;
@group(0) @binding(1) var<storage, read> a: array<vec4f>;
@group(0) @binding(2) var<storage, read> b: array<vec4f>;

@compute @workgroup_size(LOCAL_SIZE)
fn add(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) grid: vec3u) {
    let i = id.y * grid.x * LOCAL_SIZE + id.x;
    if i < arrayLength(&sum) {
        sum[i] = a[i] + b[i];
    }
}

@compute @workgroup_size(LOCAL_SIZE)
fn accumulate(@builtin(global_invocation_id) id: vec3u) {
    if id.x < arrayLength(&sum) {
        sum[id.x] += a[id.x];
    }
}
