#version 460
// Convolution as an implicit matmul of f16 or bf16 on cooperative matrices. A workgroup computes one tile.
//
// option bf16: BF16
#include "include/fragments.glsl"
#include "include/product.glsl"
#include "include/conv_matrix.glsl"
#include "include/product_coopmat.glsl"
