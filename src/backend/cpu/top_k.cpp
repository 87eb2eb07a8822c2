#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <utility>

#include "backend/cpu/ranks.h"
#include "backend/cpu/routines.h"
#include "backend/cpu/simd/simd.h"
#include "backend/cpu/tile/maps.h"
#include "core/convert.h"

namespace plumb::backend::cpu {
namespace {

/// The best k ranks of a row of floats. Once it has k, the worst of them bounds the rest of the
/// row, nearly all of which a vector comparison then turns away.
class BestRanks {
 public:
  /// `ranks` has room for the whole row.
  BestRanks(uint64_t* ranks, int64_t k, bool largest) : ranks_(ranks), k_(k), largest_(largest) {}

  /// Leaves them in order.
  void find(const float* x, int64_t length) {
    if (is_few()) std::fill_n(ranks_, k_, UINT64_MAX);
    int64_t done = std::min(length, std::max<int64_t>(2 * k_, 16));
    for (int64_t i = 0; i < done; ++i) add(x, i);
    const float sign = largest_ ? 1 : -1;
    std::array<int32_t, 2048> found;
    while (done < length) {
      if (count_ >= 2 * k_ || is_few()) cut(x);
      const auto size = static_cast<int32_t>(std::min({length - done, done, std::ssize(found)}));
      const int64_t passed =
          vector_maps().find_beyond(x + done, size, sign, sign * bound_, found.data());
      for (const int32_t i : std::span(found).first(passed)) add(x, done + i);
      done += size;
    }
    if (is_few()) return;
    cut(x);
    std::sort(ranks_, ranks_ + k_);
  }

 private:
  /// So few are kept in order all along, which takes no branches.
  bool is_few() const { return k_ <= 8; }

  void add(const float* x, int64_t position) {
    uint64_t rank = rank_of(x[position], position, largest_);
    if (!is_few()) {
      ranks_[count_++] = rank;
      return;
    }
    for (uint64_t& held : std::span(ranks_, k_)) {
      const uint64_t worse = std::max(held, rank);
      held = std::min(held, rank);
      rank = worse;
    }
  }

  void cut(const float* x) {
    if (!is_few()) std::nth_element(ranks_, ranks_ + k_ - 1, ranks_ + std::exchange(count_, k_));
    bound_ = x[position_of(ranks_[k_ - 1])];
  }

  uint64_t* ranks_;
  int64_t k_;
  bool largest_;
  int64_t count_ = 0;
  float bound_ = 0;
};

constexpr uint64_t kNoFlags = 0;

struct CompiledTopK {
  const plan::TopK& step;
  Slot x, values, positions;
};

class TopKTask final : public Task {
 public:
  TopKTask(const CompiledTopK& compiled, const Bindings& sizes, int)
      : compiled_(compiled),
        rows_(compiled.step.rows.evaluate(sizes)),
        length_(compiled.step.length.evaluate(sizes)),
        k_(compiled.step.k.evaluate(sizes)) {
    ensure(k_ <= length_, "TopK takes more elements than there are");
  }

  void run(const Frame& frame) const override {
    if (k_ <= 0) return;
    const int64_t per_job = divide_up(1024, length_);
    const DType type = compiled_.x.dtype;
    const auto job = [&](int64_t i, Scratch scratch) {
      auto* keys = scratch.take<uint64_t>(length_);
      auto* order = scratch.take<int64_t>(length_);
      for (int64_t row = i * per_job; row < std::min(rows_, (i + 1) * per_job); ++row) {
        const void* x = frame.address(compiled_.x, row * length_);
        if (type == DType::Bool) {
          order_flags(static_cast<const uint8_t*>(x), order);
        } else if ((byte_size(type) <= 2 || type == DType::F32) && length_ <= kRankedPositions) {
          order_floats(x, keys, order);
        } else {
          make_keys(x, keys);
          order_keys(keys, order);
        }
        write(frame, row, order);
      }
    };
    frame.spread(divide_up(rows_, per_job), 16 * static_cast<double>(rows_ * length_), job);
  }
  std::string tactic() const override { return "select"; }
  int64_t thread_bytes() const override { return 2 * round_up(length_ * 8, kCacheLine); }

 private:
  /// Those that are true, or false, and then the others. Most masks are sparse, so the search
  /// passes over eight bytes at a time.
  void order_flags(const uint8_t* x, int64_t* order) const {
    int64_t count = 0;
    for (const bool wanted : {compiled_.step.largest, !compiled_.step.largest}) {
      for (int64_t first = 0; first < length_ && count < k_; first += 8) {
        const int64_t end = std::min(first + 8, length_);
        if (wanted && end == first + 8 && std::memcmp(x + first, &kNoFlags, 8) == 0) continue;
        for (int64_t i = first; i < end && count < length_; ++i) {
          order[count] = i;
          count += (x[i] != 0) == wanted;
        }
      }
    }
  }

  /// For the types whose values a float holds.
  void order_floats(const void* x, uint64_t* ranks, int64_t* order) const {
    if (compiled_.x.dtype != DType::F32) {
      convert(compiled_.x.dtype, x, DType::F32, order, length_);
      x = order;
    }
    BestRanks(ranks, k_, compiled_.step.largest).find(static_cast<const float*>(x), length_);
    std::transform(ranks, ranks + k_, order, position_of);
  }

  /// Keys whose ascending order is the order asked for.
  void make_keys(const void* x, uint64_t* keys) const {
    constexpr uint64_t kSign = uint64_t{1} << 63;
    const DType type = compiled_.x.dtype;
    convert(type, x, is_float(type) ? DType::F64 : DType::I64, keys, length_);
    for (uint64_t& key : std::span(keys, length_)) {
      if (is_float(type)) {
        const auto value = std::bit_cast<double>(key);
        key = std::isnan(value) ? UINT64_MAX : value < 0 ? ~key : key | kSign;
      } else if (type != DType::U64) {
        key ^= kSign;
      }
      if (compiled_.step.largest) key = ~key;
    }
  }

  void order_keys(const uint64_t* keys, int64_t* order) const {
    const auto before = [&](int64_t a, int64_t b) {
      return keys[a] != keys[b] ? keys[a] < keys[b] : a < b;
    };
    for (int64_t i = 0; i < length_; ++i) order[i] = i;
    if (k_ * 64 < length_) {
      std::partial_sort(order, order + k_, order + length_, before);
    } else {
      std::nth_element(order, order + k_ - 1, order + length_, before);
      std::sort(order, order + k_, before);
    }
  }

  void write(const Frame& frame, int64_t row, const int64_t* order) const {
    auto* positions = static_cast<int64_t*>(frame.address(compiled_.positions, row * k_));
    with_bits_of(compiled_.x.dtype, [&]<class T>(T) {
      const auto* x = static_cast<const T*>(frame.address(compiled_.x, row * length_));
      auto* values = static_cast<T*>(frame.address(compiled_.values, row * k_));
      for (int64_t i = 0; i < k_; ++i) values[i] = x[positions[i] = order[i]];
    });
  }

  const CompiledTopK& compiled_;
  int64_t rows_, length_, k_;
};

}  // namespace

std::unique_ptr<Routine> compile(const plan::TopK& step, const Resources& resources) {
  return routine_of<TopKTask>(CompiledTopK{
      step, resources.slot(step.x), resources.slot(step.values), resources.slot(step.positions)});
}

}  // namespace plumb::backend::cpu
