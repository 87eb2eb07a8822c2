#include "backend/cuda/matrix/prologue.h"

#include <algorithm>

#include "backend/cuda/codegen/body.h"
#include "core/text.h"
#include "plan/fusion/prologue.h"

namespace plumb::backend::cuda::matrix {
namespace {

constexpr int kVectorChannels = 8;
constexpr int kVectorBytes = 16;

std::vector<int> factor_loads(const plan::Prologue& prologue) {
  std::vector<int> loads;
  for (int n = 0; n < std::ssize(prologue.kernel.body); ++n)
    if (n != prologue.pixels && prologue.kernel.body[n].as<plan::Instruction::Load>())
      loads.push_back(n);
  return loads;
}

codegen::Body body_of(const plan::Kernel& kernel, codegen::Parameters& parameters) {
  return {kernel, parameters, static_cast<int>(kernel.axes.size()) - 1, kVectorChannels};
}

/// Gives the size of Factors.
int write_factors(codegen::Code& code, const plan::Prologue& prologue,
                  codegen::Parameters& parameters) {
  const plan::Kernel& kernel = prologue.kernel;
  codegen::Body body = body_of(kernel, parameters);
  const std::vector<int> loads = factor_loads(prologue);
  int64_t vectors = 0;
  code.open("struct Factors");
  for (const int n : loads) {
    const DType type = parameters.dtype(kernel.body[n].as<plan::Instruction::Load>()->buffer);
    vectors += divide_up(body.width_of(n) * static_cast<int64_t>(byte_size(type)), kVectorBytes);
    code.line("alignas(16) {} in{};", body.pack_type(n), n);
  }
  if (vectors % 2 == 0) code.line("uint4 padding;");
  code.close(";");
  code.open("DEVICE Factors factors([[maybe_unused]] idx i0, [[maybe_unused]] idx i{}) const",
            kernel.axes.size() - 1);
  code.line("Factors fetched{{}};");
  for (const int n : loads) body.fetch(code, n, fmt::format("fetched.in{}", n));
  code.line("return fetched;");
  code.close();
  const auto is_constant = [&](int n) { return body.reads_constant(n); };
  code.line("static constexpr bool kConstant = {};", std::ranges::all_of(loads, is_constant));
  return static_cast<int>(vectors | 1) * kVectorBytes;
}

void write_apply(codegen::Code& code, const plan::Prologue& prologue,
                 codegen::Parameters& parameters) {
  codegen::Body body = body_of(prologue.kernel, parameters);
  const int store = static_cast<int>(prologue.kernel.body.size()) - 1;
  code.line("using Vector = {};", body.pack_type(store));
  code.open(
      "DEVICE Vector apply([[maybe_unused]] const Factors& fixed, const Vector& given, u32& rank) "
      "const");
  body.use_fetched(prologue.pixels, "given");
  for (const int n : factor_loads(prologue)) body.use_fetched(n, fmt::format("fixed.in{}", n));
  const std::string result = body.packed_value(code, store);
  code.line("rank = {};", body.is_watched(store) ? body.peak_rank(code, store) : "0");
  if (body.is_watched(store)) parameters.watch();
  code.line("return {};", result);
  code.close();
}

}  // namespace

Prologue::Prologue(const Problem& problem, const plan::Prologue& planned) : parameters_(problem) {
  codegen::Code members;
  factor_bytes_ = write_factors(members, planned, parameters_);
  write_apply(members, planned, parameters_);

  codegen::Code code;
  code.open("struct Prologue");
  code.line("static constexpr bool kByImage = {};", plan::differs_by_image(planned));
  for (const std::string& declaration : parameters_.declarations()) code.line("{};", declaration);
  const std::string watch = parameters_.watch_declaration();
  code.line("mutable {}", watch.empty() ? "Watch<0> watch{};" : watch);
  code.append(members.text());
  code.close(";");
  code.line("static_assert(sizeof(Prologue::Factors) == {});", factor_bytes_);
  const std::vector<std::string> names = parameters_.names("prologue_");
  code.line("#define PROLOGUE_PARAMETERS {}{}", names.empty() ? "" : ", ",
            join(parameters_.declarations("prologue_"), ", "));
  code.line("#define PROLOGUE_ARGUMENTS {}", join(names, ", "));
  text_ = code.text();
}

}  // namespace plumb::backend::cuda::matrix
