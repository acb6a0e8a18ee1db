// Reading a token from global memory four values at a time. A *quad* stays in the type that it is stored in until
// `widen`, so that nothing waits for the load before then.
#include <cuda_fp16.h>

// Whether every quad of an array of tokens can be read by one instruction. A caller's view may start anywhere.
template <class T>
__device__ __forceinline__ bool has_aligned_quads(const T* tokens, int dimension) {
    return dimension % 4 == 0 && (size_t)tokens % (4 * sizeof(T)) == 0;
}

// Four values, of which only the first `count` exist. The others read as zero.
__device__ __forceinline__ float4 read_quad(const float* values, int count, bool is_aligned) {
    float4 quad = make_float4(0, 0, 0, 0);
    if (count <= 0) return quad;
    if (is_aligned) return *(const float4*)values;
    quad.x = values[0];
    if (count > 1) quad.y = values[1];
    if (count > 2) quad.z = values[2];
    if (count > 3) quad.w = values[3];
    return quad;
}

__device__ __forceinline__ uint2 read_quad(const half* values, int count, bool is_aligned) {
    uint2 quad = {0, 0};
    if (count <= 0) return quad;
    if (is_aligned) return *(const uint2*)values;
    const unsigned short* bits = (const unsigned short*)values;
    quad.x = bits[0];
    if (count > 1) quad.x |= (unsigned)bits[1] << 16;
    if (count > 2) quad.y = bits[2];
    if (count > 3) quad.y |= (unsigned)bits[3] << 16;
    return quad;
}

__device__ __forceinline__ float4 widen(float4 quad) { return quad; }

// The float16 in the low 16 bits.
__device__ __forceinline__ float low_half(unsigned bits) { return __half2float(__ushort_as_half((unsigned short)bits)); }

__device__ __forceinline__ float4 widen(uint2 quad) {
    return make_float4(low_half(quad.x), low_half(quad.x >> 16), low_half(quad.y), low_half(quad.y >> 16));
}
