#pragma once

// Depthwise convolution in channels-last. It follows an Epilogue's text.
//
// A thread makes a tile of outputs for a vector of channels, whose weights it keeps in registers.
// It goes down the patch of inputs under the tile, loading a few rows ahead, so that it loads and
// widens each input once. A block has kSlots vectors of channels times kTeam tiles of one image.
//
// Codes are summed as floats too, on top of kWholeNumbers: a hundred products of bytes stay within
// 2^22, so the sum is exact and its low bits are the integer.

struct Slide {
  int taps, stride, dilation, pad, tile;
  constexpr int reach() const { return (taps - 1) * dilation; }
  constexpr int patch() const { return (tile - 1) * stride + reach() + 1; }
};

// Merges the team's statistics. A block that has a whole image (`parts` is 0) also finishes them.
template <int Slots, int Team, int R, int V>
DEVICE void merge_tiles(const Epilogue& epilogue, const Moments<float> (&own)[R][V], idx image,
                        idx part, idx parts, idx first_channel, idx channels) {
  constexpr int kColumns = Slots * V;
  // As [reduction, field, member, column].
  const auto at = [](int r, int field, int n) -> float& {
    return dynamic_shared<float>()[(r * 3 + field) * Team * kColumns + n];
  };
  UNROLL for (int r = 0; r < R; ++r) {
    LANES(V) {
      const int n = threadIdx.x * V + l;
      at(r, 0, n) = own[r][l].sum;
      if (Epilogue::needs_spread(r)) at(r, 1, n) = own[r][l].count, at(r, 2, n) = own[r][l].m2;
    }
  }
  __syncthreads();
  for (int column = threadIdx.x; column < kColumns; column += Slots * Team) {
    const idx channel = first_channel + column;
    if (channel >= channels) return;
    Moments<float> totals[R];
    UNROLL for (int r = 0; r < R; ++r) {
#pragma unroll 8
      for (int n = column; n < Team * kColumns; n += kColumns) {
        if (Epilogue::needs_spread(r)) {
          totals[r].merge({at(r, 1, n), at(r, 0, n), at(r, 2, n)});
        } else {
          totals[r].sum += at(r, 0, n);
        }
      }
      if (parts != 0) epilogue.write_partial(r, image, part, channel, totals[r]);
    }
    if (parts == 0) epilogue.write_totals(image, channel, totals);
  }
}

// `weights` are [taps down, taps across, channels]. kWidth divides Channels.
template <Slide Y, Slide X, int Channels, int Slots, int Team, int Ahead, class T>
DEVICE void depthwise(const Epilogue& epilogue, const T* x, const float* weights, idx height,
                      idx width, idx out_height, idx out_width, idx parts) {
  constexpr int V = Epilogue::kWidth;
  constexpr int R = Epilogue::kReductions;
  const idx tiles_across = (out_width + X.tile - 1) / X.tile;
  const idx tiles = tiles_across * ((out_height + Y.tile - 1) / Y.tile);
  idx image = blockIdx.x;
  const idx first_channel = take_digit(image, (Channels / V + Slots - 1) / Slots) * Slots * V;
  const idx part = take_digit(image, (tiles + Team - 1) / Team);
  const idx channel = first_channel + threadIdx.x % Slots * V;
  idx tile = part * Team + threadIdx.x / Slots;

  Moments<float> moments[R + (R == 0)][V];
  if (tile < tiles && (Channels / V % Slots == 0 || channel < Channels)) {
    const idx out_x = take_digit(tile, tiles_across) * X.tile;
    const idx out_y = tile * Y.tile;
    const idx left = out_x * X.stride - X.pad;
    const idx top = out_y * Y.stride - Y.pad;

    Pack<float, V> w[Y.taps][X.taps];
    LANES(Y.taps * X.taps) w[l / X.taps][l % X.taps] = load<V>(weights + channel + l * Channels);
    const Epilogue::Constants constants = epilogue.constants(channel);
    grid_wait();

    const T* corner = x + (((image * height + top) * width + left) * Channels + channel);
    Pack<T, V> patch[Y.patch()][X.patch()];
    constexpr bool kIntegers = kSame<Epilogue::Accumulator, i32>;
    float sums[Y.tile][X.tile][V];
    LANES(Y.tile * X.tile * V)
    sums[l / V / X.tile][l / V % X.tile][l % V] = kIntegers ? kWholeNumbers : 0;
    UNROLL for (int row = -Ahead; row < Y.patch(); ++row) {
      if (const int next = row + Ahead; next < Y.patch()) {
        const T* line = corner + next * width * Channels;
        LANES(X.patch()) {
          patch[next][l] = {};
          if (u32(top + next) < u32(height) && u32(left + l) < u32(width)) {
            patch[next][l] = load<V>(line + l * Channels);
          }
        }
      }
      if (row < 0) continue;

      float values[X.patch()][V];
      LANES(X.patch() * V) values[l / V][l % V] = float_at(patch[row][l / V], l % V);
      UNROLL for (int y = 0; y < Y.tile; ++y) {
        const int below = row - y * Y.stride;
        if (below < 0 || below > Y.reach() || below % Y.dilation != 0) continue;
        UNROLL for (int tap = 0; tap < X.taps; ++tap) {
          LANES(X.tile * V) {
            sums[y][l / V][l % V] += values[l / V * X.stride + tap * X.dilation][l % V] *
                                     w[below / Y.dilation][tap][l % V];
          }
        }
      }

      const int past = row - Y.reach();
      if (past < 0 || past % Y.stride != 0) continue;
      const int y = past / Y.stride;
      if (out_height % Y.tile != 0 && out_y + y >= out_height) continue;
      UNROLL for (int k = 0; k < X.tile; ++k) {
        if (out_width % X.tile != 0 && out_x + k >= out_width) continue;
        const Epilogue::Row at = epilogue.row_at(image, out_y + y, out_x + k);
        Epilogue::Accumulator totals[V];
        LANES(V) {
          if constexpr (kIntegers) {
            totals[l] = __float_as_uint(sums[y][k][l]) - kWholeNumberBits;
          } else {
            totals[l] = sums[y][k][l];
          }
        }
        const auto results =
            epilogue.compute(at, channel, constants, epilogue.inputs(at, channel), totals);
        epilogue.store(at, channel, results);
        LANES(R * V) moments[l / V][l % V].add(results.reduced[l / V][l % V]);
      }
    }
  } else {
    grid_wait();
  }
  if constexpr (R > 0) {
    merge_tiles<Slots, Team>(epilogue, moments, image, part, parts, first_channel, Channels);
  }
}
