// Attention for many queries, on tensor cores. A block takes 16 queries for each of its warps and
// streams tiles of KEYS keys through shared memory, loading one operand while it uses the other.
// HEAD and VALUE are the head sizes rounded up; the padding is zeros.
#include "attention.cuh"
#include "tensor_cores.cuh"

extern __shared__ __align__(16) unsigned char dynamic_shared[];

// Starts filling a tile with the rows from `first`. Rows from `end` on are not read.
template <int THREADS, int ROWS, class T, int WIDTH, class Source>
DEVICE void fetch(SharedTile<T, WIDTH> tile, const Source& source, const Index<2>& head,
                  int64 first, int64 end, int width) {
  // Eight threads cover 128 bytes of a row, so each steps by constants and needs one address.
  constexpr int N = 16 / sizeof(T), ACROSS = WIDTH / N % 8 ? 4 : 8, DOWN = THREADS / ACROSS;
  static_assert(WIDTH % (ACROSS * N) == 0 && ROWS % DOWN == 0);
  const int top = threadIdx.x / ACROSS, left = threadIdx.x % ACROSS * N;
  const int live_rows = clamp_to(end - first, ROWS);
  const auto readable = source.row(head, first);
  auto from = readable.moved(top * source.stride[2]);
#pragma unroll(Source::IS_ALIGNED ? ROWS / DOWN : 1)
  for (int down = 0; down < ROWS; down += DOWN, from = from.moved(DOWN * source.stride[2])) {
#pragma unroll(Source::IS_ALIGNED ? WIDTH / (ACROSS * N) : 1)
    for (int across = 0; across < WIDTH; across += ACROSS * N) {
      const int row = top + down, column = left + across;
      const int live = row < live_rows ? larger(smaller(width - column, N), 0) : 0;
      if constexpr (Source::IS_ALIGNED) {
        const T* address = live ? from.address(column) : readable.data;
        ptx::copy_async_16(tile.at(row, column), address, live * sizeof(T));
      } else {
        const auto pack = from.template load<N>(column, column + live);
        *reinterpret_cast<Bytes16*>(tile.at(row, column)) = pack.part[0];
      }
    }
  }
}

template <int THREADS, int HEAD, int VALUE, int KEYS, bool CAPS, class Out, class Q, class K,
          class V, class Mask, class Lengths>
DEVICE void attention_prompt(AttentionSizes sizes, AttentionRules rules, Out out, Q q, K k, V v,
                             Mask mask, Lengths lengths, IndexRule length_rule) {
  using T = typename Q::Element;
  constexpr int QUERIES = THREADS / 2, FRAGMENTS = KEYS / 8;
  const SharedTile<T, HEAD> queries{reinterpret_cast<T*>(dynamic_shared)};
  const SharedTile<T, HEAD> keys{queries.at(QUERIES, 0)};
  const SharedTile<T, VALUE> values{keys.at(KEYS, 0)};
  const int warp_top = threadIdx.x / 32 * 16;
  const int own_row = warp_top + threadIdx.x % 32 / 4, own_column = threadIdx.x % 4 * 2;

  const int64 tiles = (sizes.queries + QUERIES - 1) / QUERIES;
  int64 sequence = blockIdx.x;
  const int64 top = (tiles - 1 - take_digit(sequence, tiles)) * QUERIES;  // Longest first.
  const int64 head = take_digit(sequence, sizes.heads);
  const Index<2> index{{sequence, head}}, key_index{{sequence, head / sizes.group}};
  const int64 live = live_keys(lengths, length_rule, sequence, sizes.keys);
  const int64 top_key = live - sizes.queries + top;
  const int64 low = rules.first_key(top_key), end = rules.end_key(top_key + QUERIES - 1, live);
  const int head_size = int(sizes.head_size), value_size = int(sizes.value_size);

  float peak[2] = {negative_infinity(), negative_infinity()}, total[2] = {};
  float mixed[VALUE / 8][4] = {};
  if (low < end) {
    fetch<THREADS, QUERIES>(queries, q, index, top, sizes.queries, head_size);
    fetch<THREADS, KEYS>(keys, k, key_index, low, end, head_size);
  }
#pragma unroll 1
  for (int64 first = low; first < end; first += KEYS) {
    ptx::copy_async_wait();
    __syncthreads();
    fetch<THREADS, KEYS>(values, v, key_index, first, end, value_size);
    float scores[FRAGMENTS][4] = {};
    add_scores(scores, SharedTile<T, HEAD>{queries.at(warp_top, 0)}, keys);

#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = own_row + 8 * half;
      const int64 row_end = top + row < sizes.queries ? rules.end_key(top_key + row, live) : 0;
      const int start = clamp_to(rules.first_key(top_key + row) - first, KEYS);
      const int stop = clamp_to(row_end - first, KEYS);
      float highest = peak[half];
#pragma unroll
      for (int i = 0; i < 2 * FRAGMENTS; ++i) {
        const int column = i / 2 * 8 + own_column + i % 2;
        float& score = scores[i / 2][2 * half + i % 2];
        score = column >= start && column < stop
                    ? masked(rules.score<CAPS>(score), mask, index, top + row, first + column)
                    : negative_infinity();
        highest = fmaxf(highest, score);
      }
      highest = team_reduce<4>(highest, Maximum());
      const float fade = weight_below(highest, peak[half]);
      peak[half] = highest;
      total[half] *= fade;
#pragma unroll
      for (int i = 0; i < 2 * FRAGMENTS; ++i) {
        float& score = scores[i / 2][2 * half + i % 2];
        total[half] += score = weight_below(highest, score);
      }
#pragma unroll
      for (int i = 0; i < VALUE / 4; ++i) mixed[i / 2][2 * half + i % 2] *= fade;
    }

    ptx::copy_async_wait();
    __syncthreads();
    if (first + KEYS < end) fetch<THREADS, KEYS>(keys, k, key_index, first + KEYS, end, head_size);
    add_values(mixed, scores, values);
  }

#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int64 query = top + own_row + 8 * half;
    const float sum = team_reduce<4>(total[half], Sum()), scale = 1 / sum;
    const auto target = out.row(index, query);
#pragma unroll
    for (int n = 0; n < VALUE / 8; ++n) {
      const int feature = 8 * n + own_column, width = query < sizes.queries ? value_size : 0;
      const float even = sum == 0 ? 0 : mixed[n][2 * half] * scale;
      const float odd = sum == 0 ? 0 : mixed[n][2 * half + 1] * scale;
      if (Out::IS_ALIGNED && is_16_bit_float<T> && feature + 1 < width) {
        *reinterpret_cast<uint32*>(target.address(feature)) = pack_pair<T>(even, odd);
      } else {
        if (feature < width) target.set(feature, even);
        if (feature + 1 < width) target.set(feature + 1, odd);
      }
    }
  }
}
