// Attention over sequences laid end to end. Keys pass through shared memory a warp's worth at a
// time under a running softmax, so neither a mask nor a score matrix exists anywhere.
// `counts` holds the batch's tokens and sequences; `room` is the bucket's size in tokens.

constexpr int WARP = 32, WARPS = 4, QUERIES_PER_WARP = 2, QUERIES = WARPS * QUERIES_PER_WARP;
constexpr float UNSEEN = -1e30f;

__device__ inline int sequence_of(const int *offsets, int sequences, int token) {
    int low = 0, high = sequences - 1;
    while (low < high) {
        int middle = (low + high + 1) / 2;
        if (offsets[middle] <= token) low = middle;
        else high = middle - 1;
    }
    return low;
}

// From [token][q, k, v][head][width] to [q, k, v][head][token][width], rotating q and k and
// scaling q. `rotary` is [position][cos, sin][width / 2]. One block to a token.
extern "C" __global__ void split_heads(const int *counts, const int *offsets, float *planes, const float *qkv,
                                       int heads, int width, int room, float scale, const float *rotary) {
    int token = blockIdx.x;
    if (token >= counts[0]) return;
    int position = token - offsets[sequence_of(offsets, counts[1], token)], half = width / 2;
    const float *row = qkv + size_t(token) * 3 * heads * width;
    for (int i = threadIdx.x; i < 3 * heads * width; i += blockDim.x) {
        int plane = i / width, d = i % width;
        float value = row[i];
        if (rotary && plane < 2 * heads) {
            const float *angle = rotary + size_t(position) * width + d % half;
            value = value * angle[0] + (d < half ? -row[i + half] : row[i - half]) * angle[half];
        }
        planes[(size_t(plane) * room + token) * width + d] = plane < heads ? value * scale : value;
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
    __shared__ float queries[QUERIES][WIDEST], keys[WARP][WIDEST + 1], values[WARP][WIDEST], weights[QUERIES][WARP];
    int first = blockIdx.x * QUERIES, last = min(counts[0], first + QUERIES) - 1;
    if (first > last) return;
    int head = blockIdx.y, heads = gridDim.y, lane = threadIdx.x % WARP, own = threadIdx.x / WARP * QUERIES_PER_WARP;
    size_t plane = size_t(room) * width;
    const float *q = planes + head * plane, *k = q + heads * plane, *v = k + heads * plane;

    for (int i = threadIdx.x; i < QUERIES * width; i += blockDim.x)  // a short block repeats its last
        queries[i / width][i % width] = q[size_t(min(first + i / width, last)) * width + i % width];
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
        for (int i = threadIdx.x; i < count * width; i += blockDim.x) {
            keys[i / width][i % width] = k[size_t(base) * width + i];
            values[i / width][i % width] = v[size_t(base) * width + i];
        }
        __syncthreads();

#pragma unroll
        for (int r = 0; r < QUERIES_PER_WARP; r++) {
            const float *query = queries[own + r];
            bool visible = key >= seen[r].first && key < seen[r].end;
            float score = visible ? 0 : UNSEEN;
            if (visible)
                for (int d = 0; d < width; d++) score += query[d] * keys[lane][d];
            if (visible && bucket) {
                size_t at = size_t(head) * width * buckets + bucket[min(first + own + r, last) - key];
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
            for (int j = max(0, seen[r].first - base); j < min(count, seen[r].end - base); j++) {
                float weight = weights[own + r][j];
                total[r] += weight;
                for (int c = 0; c < WIDEST / WARP; c++)
                    if (c * WARP + lane < width) mixed[r][c] += weight * values[j][c * WARP + lane];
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
