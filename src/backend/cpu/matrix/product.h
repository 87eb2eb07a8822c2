#pragma once

#include "backend/cpu/matrix/epilogue.h"
#include "backend/cpu/matrix/panels.h"

namespace plumb::backend::cpu {

/// Names a view of static sizes, for Weights::arranged.
std::string describe(const plan::View& view);

/// Matrix products with an epilogue; what derives from it says where the operands are.
///
/// A job makes one block of the result. It goes through the depth a block at a time, with the right
/// operand's panels in the second-level cache and a few rows of the left one in the first.
class ProductTask : public Task {
 public:
  struct Problem {
    int64_t batches;
    int64_t rows;
    int64_t cols;
    int64_t depth;
    /// In the epilogue's matrix, the batches lie side by side, not one below the other.
    bool side_by_side;
    bool left_in_place;           ///< left() never copies.
    bool left_in_pieces = false;  ///< It lists pieces, and copies few.
    /// How far each row moves on through the left operand's memory; 0 if that is not read in order.
    int64_t left_row_bytes = 0;
  };

  void run(const Frame& frame) const final;
  int64_t thread_bytes() const final;

 protected:
  /// `packed` is empty where the right operand has to be packed as it is used.
  ProductTask(const TileProgram& epilogue, const Bindings& sizes, const VectorProducts& simd,
              const std::optional<Panels>& packed)
      : simd_(simd), packed_(packed), epilogue_(epilogue, sizes) {}

  /// Call once, before any use.
  void plan_jobs(const Problem& problem, int threads);
  std::string tactic_named(std::string_view name) const;

  /// Room for the left operand's part, and for a table of pieces no shorter than kShortestPiece
  /// but for the first and the last.
  struct LeftRoom {
    float* values;
    const float** starts;
    int64_t* lengths;
  };
  static constexpr int64_t kShortestPiece = 4;

  /// Sets part.a, or part.pieces, to the part that starts at [row, k].
  virtual void left(const Frame& frame, int64_t batch, int64_t row, int64_t k, const LeftRoom& room,
                    BlockProduct& part) const = 0;
  /// The memory that the rows some way after `row` will be the first to read. Only a
  /// problem with left_row_bytes is asked.
  virtual const void* left_ahead(const Frame&, int64_t /*batch*/, int64_t /*row*/) const {
    return nullptr;
  }
  /// Does pack_block to the part of the right operand that starts at [k, col].
  virtual void pack_right(const Frame& frame, int64_t batch, int64_t k, int64_t col, Extent extent,
                          float* panels, float* room) const = 0;
  const VectorProducts& simd() const { return simd_; }

  /// Far enough for main memory to answer.
  static constexpr int64_t kRowsAhead = 3 * kStripRows;
  /// The most rows that left() is asked to copy at once.
  static constexpr int64_t kMostCopiedRows = 17 * kStripRows - 1;

 private:
  class Worker;
  struct Block {
    int64_t batch, row, col;
    Extent extent;
  };

  void choose_block(int threads);
  int64_t most_rows() const { return std::min(block_.rows + kStripRows - 1, problem_.rows); }
  Block block_of(int64_t job) const;

  const VectorProducts& simd_;
  const std::optional<Panels>& packed_;
  Epilogue epilogue_;
  Problem problem_{};
  int64_t block_depth_ = 1;
  Extent block_;
  Extent blocks_;           ///< How many there are in each batch.
  bool rows_outer_ = true;  ///< Neighbouring jobs share their rows, not their columns.
  int64_t chunk_rows_ = 1;  ///< Copied, multiplied and finished together.
  int64_t jobs_ = 0;
};

}  // namespace plumb::backend::cpu
