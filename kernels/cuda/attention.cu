// Attention over sequences laid end to end, in FP32 or on tensor cores. Keys pass 32 at a time
// under a running softmax, so neither a mask nor a score matrix exists anywhere.
// `counts` holds the batch's tokens and sequences; `room` is the bucket's size in tokens.

constexpr int WARP = 32, WARPS = 4, THREADS = WARPS * WARP;
constexpr int QUERIES_PER_WARP = 2, QUERIES = WARPS * QUERIES_PER_WARP;
constexpr float UNSEEN = -1e30f;

#define UNROLLED _Pragma("unroll") for

#ifndef EMULATED
__device__ inline unsigned two_halves(float low, float high) {
    unsigned bits;
    asm("{.reg .f16 l, h; cvt.rn.f16.f32 l, %1; cvt.rn.f16.f32 h, %2; mov.b32 %0, {l, h};}"
        : "=r"(bits) : "f"(low), "f"(high));
    return bits;
}

// A warp's c[16][8] += a[16][16] b[8][16]'. Lane 4g + t gives the t-th four terms of rows g and
// g + 8 of a and of row g of b. It holds columns 2t and 2t + 1 of rows g and g + 8 of c.
__device__ inline void multiply_add(float (&c)[2][2], uint2 upper, uint2 lower, uint2 b) {
#define SUMS "+f"(c[0][0]), "+f"(c[0][1]), "+f"(c[1][0]), "+f"(c[1][1])
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : SUMS : "r"(upper.x), "r"(lower.x), "r"(upper.y), "r"(lower.y), "r"(b.x), "r"(b.y));
#else
    __trap();  // older cards attend in FP32
#endif
}
#endif

__device__ inline int sequence_of(const int *offsets, int sequences, int token) {
    int low = 0, high = sequences - 1;
    while (low < high) {
        int middle = (low + high + 1) / 2;
        if (offsets[middle] <= token) low = middle;
        else high = middle - 1;
    }
    return low;
}

// From [token][q, k, v][column], rotating q and k and scaling q, to one plane for each. In FP32 a
// plane is [head][token][width]. In FP16, for the tensor cores, q and k are [column / 32][token][32]
// and v is [token / 8][column][8]. `rotary` is [position][cos, sin][width / 2].
extern "C" __global__ void split_heads(const int *counts, const int *offsets, void *planes, int in_halves,
                                       const float *qkv, int columns, int width, float scale, const float *rotary) {
    int token = blockIdx.x, column = blockIdx.y * blockDim.x + threadIdx.x, d = column % width, half = width / 2;
    if (column >= columns) return;
    float q = 0, k = 0, v = 0;
    if (token < counts[0]) {
        const float *own = qkv + size_t(token) * 3 * columns + column, *partner = own + (d < half ? half : -half);
        q = own[0], k = own[columns], v = own[2 * columns];
        if (rotary) {
            int position = token - offsets[sequence_of(offsets, counts[1], token)];
            const float *angle = rotary + size_t(position) * width + d % half;
            float cosine = angle[0], sine = d < half ? -angle[half] : angle[half];
            q = q * cosine + partner[0] * sine, k = k * cosine + partner[columns] * sine;
        }
    }
    size_t room = gridDim.x, plane = room * columns;
    if (in_halves) {
        unsigned short *out = static_cast<unsigned short *>(planes);
        size_t at = (column / 32 * room + token) * 32 + column % 32;
        out[at] = two_halves(q * scale, 0), out[plane + at] = two_halves(k, 0);
        // An unseen value is multiplied by zero, not skipped, so every one must be finite.
        out[2 * plane + (size_t(token / 8) * columns + column) * 8 + token % 8] =
            two_halves(fminf(fmaxf(v, -65504.0f), 65504.0f), 0);
    } else {
        float *out = static_cast<float *>(planes) + (column / width * room + token) * width + d;
        out[0] = q * scale, out[plane] = k, out[2 * plane] = v;
    }
}

struct Span {
    int first, end;
};

// The keys that a token sees. A negative window is the whole sequence.
__device__ inline Span keys_of(const int *counts, const int *offsets, int window, int token) {
    int sequence = sequence_of(offsets, counts[1], token);
    Span all = {offsets[sequence], offsets[sequence + 1]};
    return window < 0 ? all : Span{max(all.first, token - window), min(all.end, token + window + 1)};
}

// A block takes QUERIES tokens of one head. To score, a lane stands for a key; to mix values, for
// a column. DeBERTa's tables are [head][width][bucket], so neighbouring keys read neighbouring
// words, and `bucket` is indexed by query position - key position.
template <int WIDEST>
__device__ void attend(const int *counts, const int *offsets, float *y, const float *planes, int width, int room,
                       int window, const float *position_keys, const float *position_queries, const int *bucket,
                       int buckets) {
    __shared__ __align__(16) float queries[QUERIES][WIDEST], keys[WARP][WIDEST + 4];
    __shared__ float values[WARP][WIDEST], weights[QUERIES][WARP];
    int first = blockIdx.x * QUERIES, last = min(counts[0], first + QUERIES) - 1;
    if (first > last) return;
    int head = blockIdx.y, heads = gridDim.y, lane = threadIdx.x % WARP, own = threadIdx.x / WARP * QUERIES_PER_WARP;
    size_t plane = size_t(room) * width;
    const float *q = planes + head * plane, *k = q + heads * plane, *v = k + heads * plane;

    UNROLLED (int step = 0; step < QUERIES * WIDEST / THREADS; step++) {  // a short block repeats its last
        int i = step * THREADS + threadIdx.x, row = i / WIDEST, d = i % WIDEST;
        queries[row][d] = d < width ? q[size_t(min(first + row, last)) * width + d] : 0;
    }
    Span seen[QUERIES_PER_WARP];
    float peak[QUERIES_PER_WARP], total[QUERIES_PER_WARP] = {}, mixed[QUERIES_PER_WARP][WIDEST / WARP] = {};
    for (int r = 0; r < QUERIES_PER_WARP; r++) {
        seen[r] = keys_of(counts, offsets, window, min(first + own + r, last));
        peak[r] = UNSEEN;
    }

    int end = keys_of(counts, offsets, window, last).end;
    for (int base = keys_of(counts, offsets, window, first).first; base < end; base += WARP) {
        int count = min(WARP, end - base), key = base + lane;
        __syncthreads();  // the previous tile has been read
        UNROLLED (int step = 0; step < WARP * WIDEST / THREADS; step++) {
            int i = step * THREADS + threadIdx.x, row = i / WIDEST, d = i % WIDEST;
            size_t at = size_t(base + min(row, count - 1)) * width + min(d, width - 1);
            keys[row][d] = __ldg(k + at), values[row][d] = __ldg(v + at);
        }
        __syncthreads();

        float dots[QUERIES_PER_WARP] = {};
        UNROLLED (int d = 0; d < WIDEST; d++)
            UNROLLED (int r = 0; r < QUERIES_PER_WARP; r++) dots[r] += queries[own + r][d] * keys[lane][d];

        UNROLLED (int r = 0; r < QUERIES_PER_WARP; r++) {
            const float *query = queries[own + r];
            bool visible = key >= seen[r].first && key < seen[r].end;
            float score = visible ? dots[r] : UNSEEN;
            if (visible && bucket) {
                size_t at = size_t(head) * width * buckets + bucket[min(first + own + r, last) - key];
#pragma unroll 16
                for (int d = 0; d < width; d++, at += buckets)
                    score += query[d] * position_keys[at] + keys[lane][d] * position_queries[at];
            }

            float highest = fmaxf(peak[r], score);
            for (int apart = WARP / 2; apart; apart /= 2) highest = fmaxf(highest, __shfl_xor_sync(~0u, highest, apart));
            float fade = expf(peak[r] - highest);
            peak[r] = highest;
            weights[own + r][lane] = visible ? expf(score - highest) : 0;
            __syncwarp();

            total[r] *= fade;
            for (int c = 0; c < WIDEST / WARP; c++) mixed[r][c] *= fade;
#pragma unroll 8
            for (int j = max(0, seen[r].first - base); j < min(count, seen[r].end - base); j++) {
                float weight = weights[own + r][j];
                total[r] += weight;
                for (int c = 0; c < WIDEST / WARP; c++) mixed[r][c] += weight * values[j][c * WARP + lane];
            }
        }
    }

    for (int r = 0; r < QUERIES_PER_WARP; r++)
        for (int c = 0; c < WIDEST / WARP; c++)
            if (first + own + r <= last && c * WARP + lane < width)
                y[(size_t(first + own + r) * heads + head) * width + c * WARP + lane] = mixed[r][c] / total[r];
}

#define PARAMETERS                                                                                  \
    const int *counts, const int *offsets, float *y, const float *planes, int width, int room, int window, \
        const float *position_keys, const float *position_queries, const int *bucket, int buckets
#define ARGUMENTS counts, offsets, y, planes, width, room, window, position_keys, position_queries, bucket, buckets

extern "C" __global__ void attend_32(PARAMETERS) { attend<32>(ARGUMENTS); }
extern "C" __global__ void attend_64(PARAMETERS) { attend<64>(ARGUMENTS); }
extern "C" __global__ void attend_128(PARAMETERS) { attend<128>(ARGUMENTS); }

// As `multiply_add`, over 32 terms: eight from each lane, which is one 16-byte load.
__device__ inline void multiply_add(float (&c)[2][2], uint4 upper, uint4 lower, uint4 b) {
    multiply_add(c, uint2{upper.x, upper.y}, uint2{lower.x, lower.y}, uint2{b.x, b.y});
    multiply_add(c, uint2{upper.z, upper.w}, uint2{lower.z, lower.w}, uint2{b.z, b.w});
}

// A warp takes 16 tokens of one head, with no shared memory and no barrier. Keys are dealt to the
// four score tiles so that lane 4g + t is left with the eight from 8t on. Their weights are then
// just what it must give to the product with v. The result goes to `y`, `halves`, or both.
template <int WIDTH>
__device__ void attend_in_halves(const int *counts, const int *offsets, float *y, unsigned *halves,
                                 const uint4 *planes, int room, int window) {
    constexpr int SLABS = WIDTH / 32, TILES = WIDTH / 8;
    int first = (blockIdx.x * WARPS + threadIdx.x / WARP) * 16, last = min(counts[0], first + 16) - 1;
    if (first > last) return;
    int head = blockIdx.y, columns = gridDim.y * WIDTH, g = threadIdx.x % WARP / 4, t = threadIdx.x % 4;
    size_t slab = size_t(room) * 4, plane = slab * SLABS * gridDim.y;
    const uint4 *q = planes + head * SLABS * slab + t, *k = q + plane, *v = planes + 2 * plane + head * WIDTH + g;

    uint4 queries[2][SLABS], keys[4][SLABS], values[TILES], weights[2];
    Span seen[2];
    float peak[2] = {UNSEEN, UNSEEN}, total[2] = {}, mixed[TILES][2][2] = {};
    UNROLLED (int r = 0; r < 2; r++) {
        int token = min(first + g + 8 * r, last);
        UNROLLED (int s = 0; s < SLABS; s++) queries[r][s] = q[s * slab + token * 4];
        seen[r] = keys_of(counts, offsets, window, token);
    }
    int base = keys_of(counts, offsets, window, first).first / 8 * 8, end = keys_of(counts, offsets, window, last).end;
    auto fetch_keys = [&](int from) {
        UNROLLED (int j = 0; j < 4; j++)
            UNROLLED (int s = 0; s < SLABS; s++) keys[j][s] = k[s * slab + min(from + g / 2 * 8 + 2 * j + g % 2, end - 1) * 4];
    };

    for (fetch_keys(base); base < end; base += 32) {
        UNROLLED (int n = 0; n < TILES; n++) values[n] = v[size_t(min(base + 8 * t, end - 1) / 8) * columns + 8 * n];
        float scores[4][2][2] = {};
        UNROLLED (int j = 0; j < 4; j++)
            UNROLLED (int s = 0; s < SLABS; s++) multiply_add(scores[j], queries[0][s], queries[1][s], keys[j][s]);
        fetch_keys(base + 32);  // they arrive while the softmax is worked out

        UNROLLED (int r = 0; r < 2; r++) {
            float p[8], highest = peak[r];
            UNROLLED (int i = 0; i < 8; i++) {
                int key = base + 8 * t + i;
                p[i] = key >= seen[r].first && key < seen[r].end ? scores[i / 2][r][i % 2] : 2 * UNSEEN;
                highest = fmaxf(highest, p[i]);
            }
            UNROLLED (int apart = 1; apart < 4; apart *= 2) highest = fmaxf(highest, __shfl_xor_sync(~0u, highest, apart));
            float fade = __expf(peak[r] - highest);
            peak[r] = highest, total[r] *= fade;
            UNROLLED (int n = 0; n < TILES; n++) mixed[n][r][0] *= fade, mixed[n][r][1] *= fade;
            UNROLLED (int i = 0; i < 8; i++) total[r] += p[i] = __expf(p[i] - highest);
            weights[r] = {two_halves(p[0], p[1]), two_halves(p[2], p[3]), two_halves(p[4], p[5]), two_halves(p[6], p[7])};
        }
        UNROLLED (int n = 0; n < TILES; n++) multiply_add(mixed[n], weights[0], weights[1], values[n]);
    }

    UNROLLED (int r = 0; r < 2; r++) {
        UNROLLED (int apart = 1; apart < 4; apart *= 2) total[r] += __shfl_xor_sync(~0u, total[r], apart);
        int token = first + g + 8 * r;
        float inverse = 1 / total[r];
        UNROLLED (int n = 0; n < TILES; n++) {
            size_t at = size_t(token) * columns + head * WIDTH + 8 * n + 2 * t;
            float left = mixed[n][r][0] * inverse, right = mixed[n][r][1] * inverse;
            if (token <= last && y) y[at] = left, y[at + 1] = right;
            if (token <= last && halves) halves[at / 2] = two_halves(left, right);
        }
    }
}

#define HALF_PARAMETERS const int *counts, const int *offsets, float *y, unsigned *halves, const uint4 *planes, int room, int window
#define HALF_ARGUMENTS counts, offsets, y, halves, planes, room, window

extern "C" __global__ void attend_in_halves_32(HALF_PARAMETERS) { attend_in_halves<32>(HALF_ARGUMENTS); }
extern "C" __global__ void attend_in_halves_64(HALF_PARAMETERS) { attend_in_halves<64>(HALF_ARGUMENTS); }
