// Attention for few queries, at the speed of memory. A block takes QUERIES query rows that share a
// key head, and one of `splits` parts of their keys. Within it, each team takes its own keys.
#include "attention.cuh"

// One feature of a softmax-weighted sum over some keys, relative to their highest score.
struct Merged {
  float mixed, peak, total;
};

template <class PartAt>
DEVICE Merged merge(int64 count, PartAt part_at) {
  Merged all{0, negative_infinity(), 0};
#pragma unroll 4
  for (int64 i = 0; i < count; ++i) {
    const Merged part = part_at(i);
    const float peak = fmaxf(all.peak, part.peak);
    const float own = weight_below(peak, all.peak), other = weight_below(peak, part.peak);
    all = {all.mixed * own + part.mixed * other, peak, all.total * own + part.total * other};
  }
  return all;
}

// With one split the block writes `out`. Otherwise it writes `partials`, [B, heads, queries,
// splits, value_size + 2]: the unnormalised result, then its peak and its sum of weights.
template <int THREADS, int N, int TEAM, int CHUNKS, int QUERIES, bool CAPS, class Out,
          class Partials, class Q, class K, class V, class Mask, class Lengths>
DEVICE void attention_decode(AttentionSizes sizes, AttentionRules rules, int64 splits, Out out,
                             Partials partials, Q q, K k, V v, Mask mask, Lengths lengths,
                             IndexRule length_rule) {
  constexpr int TEAMS = THREADS / TEAM, KEYS = CHUNKS == 1 ? 2 : 1;
  const int team = threadIdx.x / TEAM, member = threadIdx.x % TEAM;
  const auto feature = [&](int chunk) { return (chunk * TEAM + member) * N; };

  const int64 query_rows = sizes.group * sizes.queries;
  int64 sequence = blockIdx.x;
  const int64 top = take_digit(sequence, (query_rows + QUERIES - 1) / QUERIES) * QUERIES;
  const int64 split = take_digit(sequence, splits);
  const int64 key_head = take_digit(sequence, sizes.heads / sizes.group);
  const Index<2> key_index{{sequence, key_head}};
  const int64 live = live_keys(lengths, length_rule, sequence, sizes.keys);

  // Spare slots repeat the last row and write nothing.
  int64 position[QUERIES];
  int head[QUERIES];
  Pack<typename Q::Element, N> query[QUERIES][CHUNKS];
#pragma unroll
  for (int s = 0; s < QUERIES; ++s) {
    position[s] = smaller(top + s, query_rows - 1);
    head[s] = int(key_head * sizes.group + take_digit(position[s], sizes.group));
    const auto row = q.row(Index<2>{{sequence, head[s]}}, position[s]);
#pragma unroll
    for (int c = 0; c < CHUNKS; ++c) {
      query[s][c] = row.template load<N>(feature(c), sizes.head_size);
    }
  }
  const int64 first_own_key = live - sizes.queries;
  const int64 low = rules.first_key(first_own_key + position[0]);
  const int64 high = larger(rules.end_key(first_own_key + position[QUERIES - 1], live), low);
  const int64 share = (high - low + splits - 1) / splits;
  // From here on keys are counted from the split's first, which keeps the loop's arithmetic short.
  const int64 origin = low + split * share;
  const int count = clamp_to(high - origin, int(share));
  const int head_size = int(sizes.head_size), value_size = int(sizes.value_size);

  int first_seen[QUERIES], end_seen[QUERIES];
  float peak[QUERIES], total[QUERIES] = {}, mixed[QUERIES][CHUNKS][N] = {};
#pragma unroll
  for (int s = 0; s < QUERIES; ++s) {
    first_seen[s] = clamp_to(rules.first_key(first_own_key + position[s]) - origin, count);
    end_seen[s] = clamp_to(rules.end_key(first_own_key + position[s], live) - origin, count);
    peak[s] = negative_infinity();
  }
  auto key_row = k.row(key_index, origin + team);
  auto value_row = v.row(key_index, origin + team);

#pragma unroll 1
  for (int base = 0; base < count; base += TEAMS * KEYS) {
    Pack<typename K::Element, N> keys[KEYS][CHUNKS], values[KEYS][CHUNKS];
#pragma unroll
    for (int j = 0; j < KEYS; ++j) {
      const bool exists = base + j * TEAMS + team < count;
#pragma unroll
      for (int c = 0; c < CHUNKS; ++c) {
        keys[j][c] = key_row.template load<N>(feature(c), exists ? head_size : 0);
        values[j][c] = value_row.template load<N>(feature(c), exists ? value_size : 0);
      }
      key_row = key_row.moved(TEAMS * k.stride[2]);
      value_row = value_row.moved(TEAMS * v.stride[2]);
    }
#pragma unroll
    for (int s = 0; s < QUERIES; ++s) {
      const Index<2> index{{sequence, head[s]}};
      float scores[KEYS], highest = peak[s];
#pragma unroll
      for (int j = 0; j < KEYS; ++j) {
        float dot_product = 0;
#pragma unroll
        for (int i = 0; i < CHUNKS * N; ++i) {
          dot_product += query[s][i / N].get(i % N) * keys[j][i / N].get(i % N);
        }
        const float score = rules.score<CAPS>(team_reduce<TEAM>(dot_product, Sum()));
        const int key = base + j * TEAMS + team;
        scores[j] = key >= first_seen[s] && key < end_seen[s]
                        ? masked(score, mask, index, position[s], origin + key)
                        : negative_infinity();
        highest = fmaxf(highest, scores[j]);
      }
      const float fade = weight_below(highest, peak[s]);
      peak[s] = highest;
#pragma unroll
      for (int j = 0; j < KEYS; ++j) {
        const float weight = weight_below(highest, scores[j]), kept = j == 0 ? fade : 1;
        total[s] = total[s] * kept + weight;
#pragma unroll
        for (int i = 0; i < CHUNKS * N; ++i) {
          float& sum = mixed[s][i / N][i % N];
          sum = sum * kept + weight * values[j][i / N].get(i % N);
        }
      }
    }
  }

  __shared__ float team_peak[TEAMS], team_total[TEAMS], team_mixed[TEAMS][CHUNKS * TEAM * N];
#pragma unroll
  for (int s = 0; s < QUERIES; ++s) {
    if (top + s >= query_rows) break;
    if (s > 0) __syncthreads();
    if (member == 0) {
      team_peak[team] = peak[s];
      team_total[team] = total[s];
    }
#pragma unroll
    for (int i = 0; i < CHUNKS * N; ++i) {
      team_mixed[team][feature(i / N) + i % N] = mixed[s][i / N][i % N];
    }
    __syncthreads();

    const Index<2> index{{sequence, head[s]}};
#pragma unroll 1
    for (int f = threadIdx.x; f < value_size; f += THREADS) {
      const Merged merged = merge(TEAMS, [&](int64 t) {
        return Merged{team_mixed[t][f], team_peak[t], team_total[t]};
      });
      if constexpr (is_present<Partials>) {
        const auto row = partials.row(index, position[s], split);
        row.set(f, merged.mixed);
        if (f == 0) {
          row.set(value_size, merged.peak);
          row.set(value_size + 1, merged.total);
        }
      } else {
        out.row(index, position[s]).set(f, normalized(merged.mixed, merged.total));
      }
    }
  }
}

// A block joins the splits of one query.
template <int THREADS, class Out, class Partials>
DEVICE void attention_join(Extents<3> rows, int64 value_size, int64 splits, Out out,
                           Partials partials) {
  const Index<3> index = rows.unravel(blockIdx.x);
  for (int f = threadIdx.x; f < value_size; f += THREADS) {
    const Merged merged = merge(splits, [&](int64 split) {
      const auto row = partials.row(index, split);
      return Merged{row.get(f), row.get(value_size), row.get(value_size + 1)};
    });
    out.row(index).set(f, normalized(merged.mixed, merged.total));
  }
}
