#include "backend/cpu/matrix/product.h"

#include "core/convert.h"

namespace plumb::backend::cpu {
namespace {

// In floats. Two blocks of panels and one of sums share the second-level cache.
constexpr int64_t kPanelBlock = 40 * 1024;
constexpr int64_t kSumsBlock = 28 * 1024;
/// Sums that are finished together. With fewer, listing patches and interpreting cost more than the
/// first-level cache saves.
constexpr int64_t kSumsChunk = 8 * 1024;
constexpr int64_t kCopiedBlock = 4 * 1024;
constexpr int64_t kWidestBlock = 256;
constexpr int64_t kGrowthForCodes = 4;
/// A block's part of the left operand should stay in that cache too, since it is read many times.
constexpr int64_t kLeftBlockBytes = 256 * 1024;

bool sums_integers(const TileProgram& epilogue) {
  return std::ranges::any_of(epilogue.nodes, [](const Node& node) {
    return node.kind == Node::Kind::Accumulator && node.type == DType::I32;
  });
}

}  // namespace

std::string describe(const plan::View& view) {
  return view.offset.str() + to_string(view.dims) + to_string(view.strides);
}

class ProductTask::Worker {
 public:
  Worker(const ProductTask& product, const Frame& frame, Scratch& scratch)
      : product_(product), frame_(frame), interpreter_(product.epilogue_.bound(), frame, scratch) {
    const int64_t width = round_up(product.block_.cols, product.simd_.lanes);
    const Extent chunk = product.epilogue_.bound().tile;
    const int64_t depth = product.block_depth_;
    const bool in_place = product.packed_ && product.packed_->dtype == DType::F32;
    chunk_sums_ = scratch.take<float>(chunk.rows * width);
    const int64_t copied_rows = product.problem_.left_in_place ? 0 : chunk.rows;
    const int64_t pieces = depth / kShortestPiece + 2;
    left_room_ = {scratch.take<float>(copied_rows * depth),
                  scratch.take<const float*>(copied_rows * pieces), scratch.take<int64_t>(pieces)};
    partial_sums_ =
        scratch.take<float>(product.problem_.depth > depth ? product.most_rows() * width : 0);
    panels_ = scratch.take<float>(in_place ? 0 : depth * width);
    packing_room_ = scratch.take<float>(product.packed_ ? 0 : depth * width);
  }

  void run(int64_t job) {
    const Block block = product_.block_of(job);
    const int64_t depth = product_.problem_.depth;
    int64_t k = 0;
    do {
      const int64_t next_k = std::min(k + product_.block_depth_, depth);
      BlockProduct part{.panels = panels_of(block, k), .depth = next_k - k};
      if (next_k < depth) {
        announce(block, next_k, part);
      } else if (job + 1 < product_.jobs_) {
        announce(product_.block_of(job + 1), 0, part);
      }
      multiply(block, k, part);
      k = next_k;
    } while (k < depth);
  }

 private:
  int64_t depth_at(int64_t k) const {
    return std::min(product_.block_depth_, product_.problem_.depth - k);
  }
  int64_t padded(const Block& block) const {
    return round_up(block.extent.cols, product_.simd_.lanes);
  }

  const float* panels_of(const Block& block, int64_t k) {
    if (const auto& packed = product_.packed_) {
      const void* data = packed->block(packed_batch(block), k, depth_at(k), block.col);
      if (packed->dtype == DType::F32) return static_cast<const float*>(data);
      convert(packed->dtype, data, DType::F32, panels_, depth_at(k) * padded(block));
    } else {
      product_.pack_right(frame_, block.batch, k, block.col, {depth_at(k), block.extent.cols},
                          panels_, packing_room_);
    }
    return panels_;
  }

  int64_t packed_batch(const Block& block) const {
    return product_.problem_.side_by_side ? block.batch : 0;
  }

  /// Weights come from main memory, which is slower than the first rows can use them. With only a
  /// few rows there is no slack in which to fetch ahead.
  void announce(const Block& block, int64_t k, BlockProduct& part) const {
    const auto& packed = product_.packed_;
    if (!packed || block.extent.rows <= kStripRows) return;
    const void* next = packed->block(packed_batch(block), k, depth_at(k), block.col);
    if (next == part.panels) return;
    part.upcoming_rows = block.extent.rows;
    part.upcoming = static_cast<const char*>(next);
    part.upcoming_bytes =
        depth_at(k) * padded(block) * static_cast<int64_t>(byte_size(packed->dtype));
  }

  /// The head reads and writes whole vectors, unless it can mask the last.
  bool takes_head(const Block& block, int64_t depth) const {
    const VectorProducts& simd = product_.simd_;
    return padded(block) == block.extent.cols ||
           (simd.masks_tails &&
            !is_narrow((block.extent.cols - 1) % simd.panel_width + 1, depth, simd.lanes));
  }

  void multiply(const Block& block, int64_t k, BlockProduct& part) {
    const Problem& problem = product_.problem_;
    const Epilogue& epilogue = product_.epilogue_;
    const bool last = k + part.depth == problem.depth;
    const bool head = takes_head(block, part.depth);
    const bool at_once = problem.left_in_place && (!last || (head && epilogue.stores_directly()));
    const int64_t first_row = block.row + (problem.side_by_side ? 0 : block.batch * problem.rows);
    const int64_t first_col = block.col + (problem.side_by_side ? block.batch * problem.cols : 0);
    for (int64_t r = 0; r < block.extent.rows; r += part.extent.rows) {
      const int64_t left = block.extent.rows - r;
      const bool rest = at_once || left < product_.chunk_rows_ + kStripRows;
      part.extent = {rest ? left : product_.chunk_rows_, block.extent.cols};
      product_.left(frame_, block.batch, block.row + r, k, left_room_, part);
      if (k == 0 && problem.left_row_bytes > 0) {
        part.left_ahead =
            static_cast<const char*>(product_.left_ahead(frame_, block.batch, block.row + r));
        part.left_row_bytes = problem.left_row_bytes;
      }
      float* partial = partial_sums_ + r * padded(block);
      // Rows with no gap between them are one long row to the epilogue.
      const int64_t stride = last && head ? block.extent.cols : padded(block);
      Finish finish{
          .out = last ? chunk_sums_ : partial, .stride = stride, .cols = block.extent.cols};
      if (k > 0) finish.addends[0] = {partial, padded(block)};
      if (last && head) epilogue.attach_head(frame_, first_row + r, first_col, finish);
      product_.simd_.multiply_block(part, finish);
      if (last) {
        epilogue.run(interpreter_, {chunk_sums_, stride}, first_row + r, first_col,
                     {part.extent.rows, block.extent.cols}, head);
      }
    }
  }

  const ProductTask& product_;
  const Frame& frame_;
  Interpreter interpreter_;
  float* chunk_sums_;
  LeftRoom left_room_;
  float* partial_sums_;
  float* panels_;
  float* packing_room_;
};

void ProductTask::plan_jobs(const Problem& problem, int threads) {
  problem_ = problem;
  if (problem.batches <= 0 || problem.rows <= 0 || problem.cols <= 0) return;
  if (problem.rows * problem.left_row_bytes < kColdBytes) problem_.left_row_bytes = 0;
  block_depth_ = block_depth(problem.depth);
  choose_block(threads);
  // Less than a strip joins the block before it. So rows make the same strips however they are cut.
  blocks_ = {std::max<int64_t>(problem.rows - kStripRows, 0) / block_.rows + 1,
             divide_up(problem.cols, block_.cols)};
  jobs_ = problem.batches * blocks_.count();
  rows_outer_ = problem.rows > problem.cols;

  int64_t rows = std::min(kSumsChunk / block_.cols, kMostCopiedRows + 1 - kStripRows);
  // Sums of codes are quick to make and always interpreted, so each chunk's fixed costs count more.
  const int64_t growth = sums_integers(epilogue_.bound().program) ? kGrowthForCodes : 1;
  if (!problem.left_in_place && !problem.left_in_pieces)
    rows = std::min(rows, growth * kCopiedBlock / block_depth_);
  chunk_rows_ = std::max<int64_t>(rows / kStripRows, 1) * kStripRows;
  epilogue_.set_tile({std::min(chunk_rows_ + kStripRows - 1, most_rows()), block_.cols});
}

/// Of the cuts that fit the caches, takes the one whose busiest thread ends first.
void ProductTask::choose_block(int threads) {
  const int64_t panel = simd_.panel_width;
  const int64_t panels = divide_up(problem_.cols, panel);
  const int64_t strips = divide_up(problem_.rows, kStripRows);
  const int64_t widest =
      std::max<int64_t>(std::min(kPanelBlock / block_depth_, kWidestBlock) / panel, 1);
  // What getting an operand costs a block, in rows and in columns of arithmetic.
  const int64_t right_cost = !packed_ ? 16 : packed_->dtype == DType::F32 ? 4 : 8;
  const int64_t left_cost = problem_.left_in_place ? 3 : 6;
  // With a few jobs each, threads that are held up can hand some over.
  const int64_t least_rounds = threads > 1 ? 3 : 1;
  const int64_t fewest = divide_up(panels, widest);
  int64_t best = INT64_MAX;
  for (int64_t across = fewest; across <= std::min(panels, fewest + least_rounds * threads);
       ++across) {
    const int64_t cols = std::min(divide_up(panels, across) * panel, problem_.cols);
    const int64_t columns = problem_.batches * divide_up(problem_.cols, cols);
    int64_t tallest = (problem_.depth > block_depth_ ? 1 : 4) * kSumsBlock / cols / kStripRows;
    if (problem_.left_row_bytes > 0 && (across > 1 || problem_.depth > block_depth_)) {
      constexpr int64_t kFewestStrips = 32;
      const int64_t fitting = kLeftBlockBytes / problem_.left_row_bytes / kStripRows;
      tallest = std::min(tallest, std::max(fitting, kFewestStrips));
    }
    const int64_t rounds =
        std::max(divide_up(divide_up(strips, tallest) * columns, threads), least_rounds);
    const int64_t down = std::clamp<int64_t>(rounds * threads / columns, 1, strips);
    const int64_t rows = std::min(divide_up(strips, down) * kStripRows, problem_.rows);
    const int64_t time = divide_up(divide_up(problem_.rows, rows) * columns, threads) *
                         (rows + right_cost) * (cols + left_cost);
    if (time < best) {
      best = time;
      block_ = {rows, cols};
    }
  }
}

ProductTask::Block ProductTask::block_of(int64_t job) const {
  const int64_t i = job % blocks_.count();
  const int64_t row = (rows_outer_ ? i / blocks_.cols : i % blocks_.rows) * block_.rows;
  const int64_t col = (rows_outer_ ? i % blocks_.cols : i / blocks_.rows) * block_.cols;
  const int64_t left = problem_.rows - row;
  return {job / blocks_.count(),
          row,
          col,
          {left <= most_rows() ? left : block_.rows, std::min(block_.cols, problem_.cols - col)}};
}

void ProductTask::run(const Frame& frame) const {
  const double cost = static_cast<double>(jobs_) * static_cast<double>(block_.rows + 4) *
                      static_cast<double>(block_.cols * (problem_.depth + 8)) / 16;
  frame.spread(jobs_, cost,
               [&](int64_t job, Scratch scratch) { Worker(*this, frame, scratch).run(job); });
}

int64_t ProductTask::thread_bytes() const {
  Scratch measure;
  Worker(*this, Frame{}, measure);
  return measure.used();
}

std::string ProductTask::tactic_named(std::string_view name) const {
  return fmt::format("{}{}_{}x{}x{}{}", simd_.prefix, name, block_.rows, block_.cols, block_depth_,
                     packed_ ? "_packed" : "");
}

}  // namespace plumb::backend::cpu
