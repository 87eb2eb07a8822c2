// The host's side of matvec.cuh. With a norm before the products, every block computes the rows for
// itself, which takes less time than a launch.

#include <algorithm>

#include "backend/cuda/codegen/epilogue.h"
#include "backend/cuda/codegen/row_code.h"
#include "backend/cuda/decoding/kernels.h"
#include "plan/fusion/joins.h"

namespace plumb::backend::cuda::decoding {
namespace {

// As in matvec.cuh.
constexpr int kMatvecThreads = 256;
constexpr int kMatvecHeaderBytes = 512;
constexpr int kColumnMultiple = 8;

constexpr int kMatvecRegisters = 64;
/// Of both products together, which bounds the sums in a thread's registers.
constexpr int kMostHeldColumns = 96;
/// Weights that cannot all be on the chip at once go in blocks this small, so that several share a
/// multiprocessor and some are always loading.
constexpr int kStreamedBlockBytes = 48 << 10;

/// On one multiprocessor. Two such batches under way keep memory busy, and its queues short.
constexpr int kBatchBytes = 12000;

struct MatvecShape {
  MatvecShape(const plan::MatMul& work, int products)
      : products(products),
        depth(work.b.dims[0].constant()),
        all_columns(work.b.dims[1].constant()),
        most_rows(std::clamp<int64_t>(work.a.dims[0].bounds().hi, 1, plan::kMostMatvecRows)) {}

  int64_t weight_bytes(int64_t columns) const {
    return products * columns * (divide_up(depth, 32) | 1) * 64;
  }
  int64_t shared_bytes(int64_t columns, int64_t rows) const {
    return kMatvecHeaderBytes + weight_bytes(columns) +
           rows * (2 * depth + products * columns * (kMatvecThreads / 32) * 4);
  }

  /// One block for each multiprocessor, if that leaves room for a neighbouring kernel's. They are
  /// no larger than need be, since the next kernel starts to load only where it fits.
  int64_t columns_of_block(const Gpu& gpu) const {
    const int64_t even = divide_up(all_columns, gpu.multiprocessors);
    if (products * even <= kMostHeldColumns && weight_bytes(even) <= gpu.shared_bytes * 2 / 3 &&
        shared_bytes(even, most_rows) <= gpu.shared_bytes)
      return even;
    const int64_t multiples = kStreamedBlockBytes / weight_bytes(kColumnMultiple);
    return std::clamp<int64_t>(multiples * kColumnMultiple, kColumnMultiple,
                               kMostHeldColumns / products);
  }

  /// As weight_copy.cuh has it. Weights that are far more than the chip holds are not paced, since
  /// most of their blocks start when the kernels ahead have ended.
  int64_t columns_of_batch(const Gpu& gpu) const {
    const int64_t columns = columns_of_block(gpu), blocks = divide_up(all_columns, columns);
    if (weight_bytes(all_columns) > int64_t{gpu.multiprocessors} * gpu.shared_bytes)
      return products * columns;
    const int64_t each =
        int64_t{kBatchBytes} * gpu.multiprocessors / std::max<int64_t>(blocks, gpu.multiprocessors);
    return std::clamp<int64_t>(each / (2 * depth), 1, products * columns);
  }

  int products;
  int64_t depth;
  int64_t all_columns;
  int64_t most_rows;
};

/// Gives an epilogue's parameters and macros other names, so that a kernel can have two.
std::string as_second_epilogue(std::string text) {
  for (const auto& [from, to] :
       {std::pair<std::string_view, std::string_view>{"epilogue_", "second_"},
        {"EPILOGUE_", "SECOND_"}}) {
    for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at))
      text.replace(at, from.size(), to);
  }
  return "namespace second {\n" + text + "}\n";
}

/// The kernel for one width of index.
class MatvecProgram {
 public:
  MatvecProgram(std::span<const Problem> steps, const MatvecShape& shape, int64_t columns,
                bool wide)
      : parameters_(steps[0]), first_product_(steps.size() - shape.products), wide_(wide) {
    for (const Problem& problem : steps.subspan(first_product_)) {
      products_.push_back(problem.step.as<plan::MatMul>());
      epilogues_.emplace_back(problem, products_.back()->epilogue, 1, wide);
    }
    codegen::Code body;
    body.line("using Block = Matvec<{}, {}, {}, {}, {}>;", shape.products, shape.all_columns,
              shape.depth, columns, shape.columns_of_batch(steps[0].gpu));
    body.line("static_assert(sizeof(Block::Shared) == {});", shape.shared_bytes(columns, 0));
    write_body(body, steps[0].step.as<plan::Generated>());

    const bool twins = shape.products == 2;
    const std::string own =
        fmt::format("T* a, i64 row_stride, int rows, const T* weights0{} EPILOGUE_PARAMETERS{}",
                    twins ? ", const T* weights1" : "", twins ? " SECOND_PARAMETERS" : "");
    source_ = std::make_shared<Source>(Source{
        "matvec",
        fmt::format("{}{}using T = {};\n#include \"decoding/matvec.cuh\"\n{}", epilogues_[0].text(),
                    twins ? as_second_epilogue(epilogues_[1].text()) : "",
                    codegen::type_name(steps.back().step.precision),
                    codegen::kernel_text("matvec", {kMatvecThreads, kMatvecRegisters}, parameters_,
                                         body, {own}))});
  }

  bool needs_wide(const Bindings& sizes) const {
    return parameters_.needs_wide(sizes) ||
           std::ranges::any_of(epilogues_, [&](const auto& one) { return one.needs_wide(sizes); });
  }

  KernelLaunch launch(const Bindings& sizes) const {
    const auto start_of = [&](const plan::View& view) {
      return Pointer{Pointer::Space::Buffer, view.buffer, 2 * view.offset.evaluate(sizes)};
    };
    const plan::View& a = products_[0]->a;
    KernelLaunch launch{.source = source_, .block = {kMatvecThreads, 1, 1}};
    parameters_.bind(sizes, wide_, launch.arguments);
    launch.arguments.insert(launch.arguments.end(),
                            {start_of(a), a.strides[0].evaluate(sizes),
                             static_cast<int32_t>(a.dims[0].evaluate(sizes))});
    for (const plan::MatMul* work : products_) launch.arguments.emplace_back(start_of(work->b));
    for (size_t k = 0; k < epilogues_.size(); ++k) {
      std::vector<Argument> arguments;
      epilogues_[k].bind(sizes, arguments);
      append_arguments(std::move(arguments), first_product_ + k, launch.arguments);
    }
    return launch;
  }

 private:
  void write_body(codegen::Code& code, const plan::Generated* norm) {
    code.line("Block block{{rows}};");
    for (size_t k = 0; k < products_.size(); ++k) {
      const char* type = k == 0 ? "Epilogue" : "second::Epilogue";
      code.line("const {} epilogue{}{{{}_ARGUMENTS}};", type, k, k == 0 ? "EPILOGUE" : "SECOND");
      code.line("Block::Output<{0}> output{1}{{block, epilogue{1}}};", type, k);
    }
    const std::string fetch =
        fmt::format("block.fetch_weights(weights0, {}, weights{}, {});",
                    products_.front()->b.strides[1].constant(), products_.size() - 1,
                    products_.back()->b.strides[1].constant());
    if (norm) {
      write_norm(code, norm->kernel, fetch);
    } else {
      code.append(fetch);
      code.line("block.fetch_rows(a, row_stride);");
    }
    code.line("output0.fetch_first_inputs();");
    code.line("block.await_operands();");
    code.line("block.multiply();");
    code.line("__syncthreads();");
    code.open("output0.store([&](int row, const Epilogue::Results& results)");
    if (products_.size() == 2) write_second_store(code);
    code.close(");");
    if (norm) code.line("block.publish_rows(a);");
  }

  /// What the first product has just stored is taken from its registers, and not from memory.
  void write_second_store(codegen::Code& code) const {
    code.line("output1.fetch_inputs(row);");
    const auto& stored = epilogues_[0].outputs();
    const auto& loaded = epilogues_[1].inputs();
    for (size_t out = 0; out < stored.size(); ++out) {
      for (size_t in = 0; in < loaded.size(); ++in) {
        const std::optional<plan::View>&from = stored[out].view, &to = loaded[in].view;
        if (from && to && from->buffer == to->buffer)
          code.line("output1.inputs.in{} = results.out{};", in, out);
      }
    }
    code.line("output1.store_row(1, row);");
  }

  void write_norm(codegen::Code& code, const plan::Kernel& kernel, const std::string& fetch) {
    const codegen::RowShape shape(kernel, static_cast<int>(kernel.axes.size()) - 1, parameters_);
    const int team = codegen::power_of_two(shape.length.constant(), 32, kMatvecThreads);
    const codegen::Teams teams{team, kMatvecThreads / team};
    const plan::BufferId rows = products_[0]->a.buffer;
    code.open("const auto normalize = [&](T* {}, int turn)", parameters_.pointer(rows));
    // The norm waits after it has asked for its own constants.
    code.line("const auto grid_wait = [&] {{ if (turn == 0) {} }};", fetch);
    code.append(codegen::repeated_rows_code(kernel, shape, teams, parameters_, rows).text());
    code.close(";");
    code.line("int turn = 0;");
    code.line("#pragma unroll 1");
    code.line("do normalize(block.x, turn); while (++turn * {} < {});", teams.slots,
              parameters_.value(shape.rows));
  }

  codegen::Parameters parameters_;  ///< The norm's.
  size_t first_product_;
  bool wide_;
  std::vector<const plan::MatMul*> products_;
  std::vector<codegen::Epilogue> epilogues_;
  std::shared_ptr<const Source> source_;
};

class MatvecTactic final : public KernelTactic {
 public:
  MatvecTactic(std::span<const Problem> steps, int products)
      : is_joined_(steps.size() > 1),
        rows_(steps.back().step.as<plan::MatMul>()->a.dims[0]),
        shape_(*steps.back().step.as<plan::MatMul>(), products),
        columns_(shape_.columns_of_block(steps[0].gpu)),
        narrow_(steps, shape_, columns_, false),
        wide_(steps, shape_, columns_, true) {}

  std::string name() const override { return is_joined_ ? kJoinedMatvec : "matvec"; }

  std::optional<Launches> bind(const Bindings& sizes) const override {
    const int64_t rows = rows_.evaluate(sizes);
    if (rows > shape_.most_rows) return std::nullopt;
    if (rows == 0) return Launches{};
    KernelLaunch launch = (narrow_.needs_wide(sizes) ? wide_ : narrow_).launch(sizes);
    launch.grid[0] = divide_up(shape_.all_columns, columns_);
    launch.shared_bytes = static_cast<int>(shape_.shared_bytes(columns_, rows));
    return Launches{{std::move(launch)}};
  }

 private:
  bool is_joined_;
  Size rows_;
  MatvecShape shape_;
  int64_t columns_;
  MatvecProgram narrow_, wide_;
};

}  // namespace

bool fits_matvec(const plan::MatMul& work, int products, const Gpu& gpu) {
  const MatvecShape shape(work, products);
  return gpu.architecture >= 80 &&
         shape.shared_bytes(shape.columns_of_block(gpu), shape.most_rows) <= gpu.shared_bytes;
}

std::unique_ptr<KernelTactic> matvec(std::span<const Problem> steps) {
  const int norms = steps[0].step.as<plan::Generated>() ? 1 : 0;
  return std::make_unique<MatvecTactic>(steps, static_cast<int>(steps.size()) - norms);
}

}  // namespace plumb::backend::cuda::decoding
