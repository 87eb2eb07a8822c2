// Independent elementwise steps in one launch. Each has a range of its blocks.

#include <algorithm>

#include "backend/cuda/codegen/body.h"
#include "backend/cuda/codegen/elementwise.h"
#include "backend/cuda/decoding/kernels.h"
#include "core/text.h"

namespace plumb::backend::cuda::decoding {
namespace {

class SideBySide final : public KernelTactic {
 public:
  explicit SideBySide(std::span<const Problem> steps) {
    codegen::Code functions, body;
    std::vector<std::string> declarations;
    body.line("idx block = blockIdx.x;");
    for (size_t k = 0; k < steps.size(); ++k) {
      const codegen::Parameters& parameters = add_part(steps[k], functions);
      const std::string prefix = fmt::format("part{}_", k);
      std::vector<std::string> arguments = parameters.names(prefix);
      arguments.emplace_back("block");
      body.line("if (block < blocks{0}) return part{0}({1});", k, join(arguments, ", "));
      body.line("block -= blocks{};", k);
      std::ranges::copy(parameters.declarations(prefix), std::back_inserter(declarations));
      declarations.push_back(fmt::format("idx blocks{}", k));
    }
    const std::string entry = "elementwise_joined";
    const std::string text =
        functions.text() + codegen::kernel_text(entry, {codegen::kElementwiseThreads},
                                                codegen::Parameters(steps[0]), body, declarations);
    for (const bool wide : {false, true})
      sources_[wide] = std::make_shared<Source>(Source{entry, codegen::preamble(wide) + text});
  }

  std::string name() const override { return kJoinedElementwise; }

  std::optional<Launches> bind(const Bindings& sizes) const override {
    const bool wide = std::ranges::any_of(
        parts_, [&](const Part& part) { return part.parameters.needs_wide(sizes); });
    KernelLaunch launch{
        .source = sources_[wide], .grid = {0, 1, 1}, .block = {codegen::kElementwiseThreads, 1, 1}};
    for (size_t k = 0; k < parts_.size(); ++k) {
      const int64_t blocks =
          divide_up(parts_[k].threads.evaluate(sizes), codegen::kElementwiseThreads);
      std::vector<Argument> arguments;
      parts_[k].parameters.bind(sizes, wide, arguments);
      arguments.push_back(codegen::index_argument(blocks, wide));
      append_arguments(std::move(arguments), k, launch.arguments);
      launch.grid[0] += blocks;
    }
    return launch.grid[0] == 0 ? Launches{} : Launches{{std::move(launch)}};
  }

 private:
  struct Part {
    codegen::Parameters parameters;
    Size threads;
  };

  const codegen::Parameters& add_part(const Problem& problem, codegen::Code& functions) {
    Part& part = parts_.emplace_back(Part{codegen::Parameters(problem), 0});
    const codegen::ElementwiseCode written = codegen::elementwise_code(
        problem.step.as<plan::Generated>()->kernel, part.parameters, "block");
    part.threads = written.threads;
    std::vector<std::string> declarations = part.parameters.declarations();
    declarations.emplace_back("idx block");
    functions.open("DEVICE void part{}({})", parts_.size() - 1, join(declarations, ", "));
    functions.line("{}", part.parameters.watch_declaration());
    functions.append(written.code.text());
    functions.close();
    return part.parameters;
  }

  std::vector<Part> parts_;
  std::array<std::shared_ptr<const Source>, 2> sources_;  ///< With narrow and with wide indices.
};

}  // namespace

std::unique_ptr<KernelTactic> side_by_side(std::span<const Problem> steps) {
  return std::make_unique<SideBySide>(steps);
}

}  // namespace plumb::backend::cuda::decoding
