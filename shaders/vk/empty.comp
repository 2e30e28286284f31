#version 460
// Never dispatched: src/vk/workarounds.rs only makes a pipeline of it.

layout(local_size_x = 1) in;

void main() {}
