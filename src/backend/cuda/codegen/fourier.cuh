// One Stockham pass, of a large radix, over rows of `length` complex numbers. A row is a matrix
// [radix, columns]. A block transforms `group` columns in shared memory, by passes of the small
// radices that are the hexadecimal digits of `digits`. Column p * stride + q then goes, with its
// twiddles, to places (p * radix + k) * stride + q.

struct Complex {
  T re, im;
  DEVICE Complex operator+(Complex b) const { return {re + b.re, im + b.im}; }
  DEVICE Complex operator-(Complex b) const { return {re - b.re, im - b.im}; }
  DEVICE Complex operator*(Complex b) const {
    return {re * b.re - im * b.im, re * b.im + im * b.re};
  }
  DEVICE Complex operator*(T b) const { return {re * b, im * b}; }
  DEVICE Complex conjugate() const { return {re, -im}; }
};

// What a launch does as it loads and stores, as bits.
enum Duty { kConjugates = 1, kChirps = 2, kFilters = 4 };

DEVICE void half_turns(float x, Complex& z) {
  float sine, cosine;
  sincospif(x, &sine, &cosine);
  z = {cosine, sine};
}
DEVICE void half_turns(double x, Complex& z) {
  double sine, cosine;
  sincospi(x, &sine, &cosine);
  z = {T(cosine), T(sine)};
}

// exp(-2 pi i k / n), for k in [0, n).
DEVICE Complex unit_root(i64 k, i64 n) {
  Complex z;
  half_turns(T(2 * k > n ? 2 * (n - k) : -2 * k) / T(n), z);
  return z;
}

DEVICE Complex chirp(i64 k, i64 period) { return unit_root(k * k % (2 * period), 2 * period); }

// `roots` are the `size` roots of unity, of which Radix is a factor.
template <int Radix>
DEVICE void butterfly(Complex (&z)[Radix], const Complex* roots, int size) {
  if constexpr (Radix == 2) {
    const Complex sum = z[0] + z[1];
    z[1] = z[0] - z[1], z[0] = sum;
  } else if constexpr (Radix == 4) {
    const Complex a = z[0] + z[2], b = z[0] - z[2], c = z[1] + z[3], d = z[1] - z[3];
    const Complex turned{d.im, -d.re};
    z[0] = a + c, z[1] = b + turned, z[2] = a - c, z[3] = b - turned;
  } else {
    Complex given[Radix], own[Radix];
    LANES(Radix) given[l] = z[l], own[l] = roots[l * (size / Radix)];
    UNROLL for (int k = 0; k < Radix; ++k) {
      z[k] = given[0];
      LANES(Radix) if (l > 0) z[k] = z[k] + (k == 0 ? given[l] : given[l] * own[l * k % Radix]);
    }
  }
}

// Over `group` sequences of `size` elements, one after another.
template <int Radix>
DEVICE void small_pass(const Complex* from, Complex* to, const Complex* roots, int size, int group,
                       int stride) {
  const int columns = size / Radix;
  for (int n = threadIdx.x; n < group * columns; n += blockDim.x) {
    int sequence = n;
    const int column = take_digit(sequence, columns);
    const int q = plain_mod(column, stride), turn = column - q;
    Complex z[Radix];
    LANES(Radix) z[l] = from[sequence * size + column + l * columns];
    butterfly(z, roots, size);
    Complex* first = to + sequence * size + turn * Radix + q;
    LANES(Radix) first[l * stride] = l == 0 ? z[0] : z[l] * roots[turn * l];
  }
}

// Rows of x have n elements of `parts` numbers, and rows of y have `bins`. `period` is the length
// of the transform that is asked for. Bluestein's filter goes along as a last row, at `filter_row`.
extern "C" __global__ void __launch_bounds__(256)
    fourier(const T* x, Complex* y, i64 rows, i64 n, i64 bins, i64 length, i64 period,
            i64 filter_row, i64 stride, i64 digits, int radix, int group, int parts, int on_load,
            int on_store) {
  grid_release();
  Complex* roots = dynamic_shared<Complex>();
  Complex* from = roots + radix;
  Complex* to = from + radix * group;
  const i64 columns = length / radix;
  const i64 first = i64(blockIdx.x) * group;
  const int count = least<i64>(group, rows * columns - first);
  const i64 first_row = first / columns;
  const i64 first_column = first - first_row * columns;
  for (int k = threadIdx.x; k < radix; k += blockDim.x) roots[k] = unit_root(k, radix);

  // Calls visit(place in shared memory, row, column, position in the column) for each element.
  // Neighbouring threads take neighbouring columns, unless `down`.
  const auto for_each = [&](bool down, auto visit) {
    for (int e = threadIdx.x; e < count * radix; e += blockDim.x) {
      int high = e;
      const int low = take_digit(high, down ? radix : count);
      const int g = down ? high : low, k = down ? low : high;
      const u32 further = u32(first_column + g) / u32(columns);
      visit(g * radix + k, first_row + further, first_column + g - further * columns, k);
    }
  };
  const auto element = [&](i64 row, i64 i) {
    const T* at = x + (row * n + i) * parts;
    return i < n ? Complex{at[0], parts == 2 ? at[1] : 0} : Complex{0, 0};
  };
  grid_wait();

  for_each(columns == 1, [&](int place, i64 row, i64 column, int k) {
    const i64 i = k * columns + column;
    Complex z{0, 0};
    if (on_load & kChirps && row == filter_row) {
      const i64 distance = least(i, length - i);
      if (distance < period) z = chirp(distance, period).conjugate() * (T(1) / T(length));
    } else {
      z = element(row, i);
      if (on_load & kFilters) z = z * element(filter_row, i);
      if (on_load & kConjugates) z = z.conjugate();
      if (on_load & kChirps && i < n) z = z * chirp(i, period);
    }
    from[place] = z;
  });
  for (int inner = 1; digits != 0; inner *= digits & 15, digits >>= 4) {
    __syncthreads();
    switch (digits & 15) {
      case 2: small_pass<2>(from, to, roots, radix, count, inner); break;
      case 3: small_pass<3>(from, to, roots, radix, count, inner); break;
      case 4: small_pass<4>(from, to, roots, radix, count, inner); break;
      case 5: small_pass<5>(from, to, roots, radix, count, inner); break;
      default: small_pass<7>(from, to, roots, radix, count, inner); break;
    }
    Complex* const done = to;
    to = from, from = done;
  }
  __syncthreads();
  for_each(stride == 1, [&](int place, i64 row, i64 column, int k) {
    const i64 q = u32(column) % u32(stride), turn = column - q;
    const i64 i = turn * radix + k * stride + q;
    if (i >= bins) return;
    Complex z = from[place];
    if (turn != 0) z = z * unit_root(turn * k, length);
    if (on_store & kChirps) z = z.conjugate() * chirp(i, period);
    if (on_store & kConjugates) z = {z.re / T(period), -z.im / T(period)};
    y[row * bins + i] = z;
  });
}
