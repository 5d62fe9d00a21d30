// Kernels that give one block to each row. Each ends by preparing its row for the product that
// comes next, which saves that product a launch. The grid is a bucket's size; `rows`, in device
// memory, says how much of it this batch fills. No header is included, so NVRTC needs no paths.

enum { F32, F16, BF16, SPLIT };
enum { IDENTITY, RELU, GELU, SILU };
constexpr int WARP = 32;
constexpr float REMAINDER_SCALE = 2048.0f;  // 2^11 keeps the remainder out of FP16's subnormals

#ifndef EMULATED
__device__ inline float from_half(unsigned short bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

__device__ inline unsigned short round_to_half(float value) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}
#endif

// Saturates where FP16 would overflow, and lets NaN through.
__device__ inline unsigned short to_half(float value) {
    return round_to_half(fabsf(value) > 65504.0f ? copysignf(65504.0f, value) : value);
}

__device__ inline unsigned short to_bfloat(float value) {
    unsigned bits = __float_as_uint(value);
    return value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

__device__ inline float read(const void *values, int format, size_t at) {
    if (format == F32) return static_cast<const float *>(values)[at];
    unsigned short bits = static_cast<const unsigned short *>(values)[at];
    return format == F16 ? from_half(bits) : __uint_as_float(unsigned(bits) << 16);
}

__device__ inline float block_sum(float value) {
    __shared__ float partial[WARP];
    for (int distance = WARP / 2; distance; distance /= 2) value += __shfl_xor_sync(~0u, value, distance);
    __syncthreads();  // the previous sum has been read
    if (threadIdx.x % WARP == 0) partial[threadIdx.x / WARP] = value;
    __syncthreads();
    float sum = 0;
    for (int warp = 0; warp < blockDim.x / WARP; warp++) sum += partial[warp];
    return sum;
}

// Writes this block's row, normalised if there is a gain, to `out` in the given format. A thread
// reads only the columns that it would have written, so the row may be fresh.
__device__ inline void prepare(const float *row, int width, const float *gain, const float *shift,
                               float eps, void *out, int format) {
    if (!out) return;
    float mean = 0, inverse = 1;
    if (gain) {
        float sum = 0, squares = 0;
        for (int i = threadIdx.x; i < width; i += blockDim.x) sum += row[i];
        mean = block_sum(sum) / width;
        for (int i = threadIdx.x; i < width; i += blockDim.x) squares += (row[i] - mean) * (row[i] - mean);
        inverse = 1 / sqrtf(block_sum(squares) / width + eps);
    }
    unsigned short *halves = static_cast<unsigned short *>(out);
    for (int i = threadIdx.x; i < width; i += blockDim.x) {
        float value = gain ? (row[i] - mean) * inverse * gain[i] + shift[i] : row[i];
        size_t at = size_t(blockIdx.x) * width + i;
        if (format == F32) static_cast<float *>(out)[at] = value;
        else halves[at] = format == BF16 ? to_bfloat(value) : to_half(value);
        if (format == SPLIT)
            halves[at + size_t(gridDim.x) * width] = to_half((value - from_half(halves[at])) * REMAINDER_SCALE);
    }
}

#define NEXT const float *gain, const float *shift, float eps, void *next, int next_format
#define PREPARE(row) prepare(row, width, gain, shift, eps, next, next_format)

// Layer norm, or a change of format, on its own.
extern "C" __global__ void convert(const int *rows, const float *x, int width, NEXT) {
    if (blockIdx.x < *rows) PREPARE(x + size_t(blockIdx.x) * width);
}

// Embedding and gather: y[r] = table[index[r]] + add[r].
extern "C" __global__ void look_up(const int *rows, float *y, int width, const void *table, int format,
                                   const int *index, const float *add, NEXT) {
    if (blockIdx.x >= *rows) return;
    size_t row = size_t(blockIdx.x) * width, source = size_t(index[blockIdx.x]) * width;
    for (int i = threadIdx.x; i < width; i += blockDim.x)
        y[row + i] = read(table, format, source + i) + (add ? add[row + i] : 0);
    PREPARE(y + row);
}

// y[sequence] = the mean of its rows, then its first row.
extern "C" __global__ void pool(const int *rows, float *y, int width, const float *x, const int *offsets, NEXT) {
    if (blockIdx.x >= *rows) return;
    int first = offsets[blockIdx.x], half = width / 2;
    for (int i = threadIdx.x; i < width; i += blockDim.x) {
        int count = i < half ? offsets[blockIdx.x + 1] - first : 1;
        float sum = 0;
        for (int r = first; r < first + count; r++) sum += x[size_t(r) * half + i % half];
        y[size_t(blockIdx.x) * width + i] = sum / count;
    }
    PREPARE(y + size_t(blockIdx.x) * width);
}

__device__ inline float activate(float x, int activation) {
    if (activation == RELU) return x < 0 ? 0 : x;
    if (activation == GELU) return 0.5f * x * (1 + erff(x * 0.70710678f));
    return activation == SILU ? x / (1 + expf(-x)) : x;
}

// What follows a product: bias, activation, gate and residual.
extern "C" __global__ void finish(const int *rows, float *y, int width, const float *product, int split,
                                  const float *bias, int activation, int gated, const float *add, NEXT) {
    if (blockIdx.x >= *rows) return;
    int columns = gated ? 2 * width : width;
    const float *main = product + size_t(blockIdx.x) * columns;
    auto column = [&](int i) {
        float remainder = split ? main[size_t(gridDim.x) * columns + i] / REMAINDER_SCALE : 0;
        return main[i] + remainder + (bias ? bias[i] : 0);
    };
    size_t row = size_t(blockIdx.x) * width;
    for (int i = threadIdx.x; i < width; i += blockDim.x) {
        float value = activate(column(i), activation) * (gated ? column(width + i) : 1);
        y[row + i] = value + (add ? add[row + i] : 0);
    }
    PREPARE(y + row);
}
