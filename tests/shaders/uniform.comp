#version 460
// One invocation copies a uniform block's value to the slot that the block names. The bindings
// leave a gap, as users' may.

layout(local_size_x = 1) in;

layout(binding = 1) uniform Block {
    uint slot;
    uint value;
};
layout(binding = 4) writeonly buffer Slots { uint slots[]; };

void main() {
    if (slot < slots.length()) slots[slot] = value;
}
