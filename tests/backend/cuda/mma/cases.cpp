#include "cases.h"

#include <algorithm>

#include "backend/architectures.h"
#include "backend/cuda/mma/mma.h"

namespace plumb::backend::cuda::mma {
namespace {

/// Makes a case of fp32 one of codes, whose sums are stored as `result`.
Case with_codes(DType left, DType right, DType result, Case c) {
  using plan::Instruction;
  c.step.precision = c.buffers[hopper::kA].dtype = left;
  c.buffers[hopper::kOutput].dtype = c.buffers[hopper::kResidual].dtype = result;
  plan::Buffer& b = c.buffers[hopper::kB];
  b.dtype = right;
  if (b.role == plan::Buffer::Role::Constant)
    b.constant = ir::Constant(Tensor({b.count.constant()}, c.values(hopper::kB)).to(right));
  if (is_float(left)) return c;
  auto* conv = std::get_if<plan::Conv>(&c.step.work);
  auto& body = (conv ? conv->epilogue : std::get<plan::MatMul>(c.step.work).epilogue).body;
  for (Instruction& instruction : body)
    for (int& arg : instruction.args) ++arg;
  body[0].type = DType::I32;
  body.insert(body.begin() + 1, {Instruction::Convert{DType::F32}, DType::F32, {0}});
  return c;
}

std::vector<Case> cases_of_codes() {
  using namespace hopper;
  using enum Ending;
  using enum DType;
  const plan::View columns{-1, 0, {2, 272, 43}, {43 * 272, 1, 272}};
  return {
      with_codes(U8, I8, F32,
                 matmul_case("int8_weights",
                             {dense({37, 1104}), dense({1104, 56}), true, ResidualAndRelu, F32})),
      with_codes(I8, U8, F32,
                 matmul_case("int8_keys", {dense({2, 21, 272}), columns, false, Nothing, F32})),
      with_codes(
          I8, I8, F32,
          conv_case("int8_window", {{2, 9, 7, 48}, 56, square_window(3, 1, 1), Nothing, F32})),
      with_codes(U8, I8, F32,
                 conv_case("int8_groups",
                           {{1, 9, 7, 96}, 72, square_window(3, 2, 1), Nothing, F32, {}, 4})),
      with_codes(
          F8E4M3FN, F8E5M2, F16,
          matmul_case("fp8_weights", {dense({37, 528}), dense({528, 56}), true, Nothing, F32})),
      with_codes(F8E4M3FN, F8E4M3FN, F8E4M3FN,
                 conv_case("fp8_in_and_out",
                           {{1, 9, 7, 32}, 112, square_window(3, 1, 1), ResidualAndRelu, F32})),
  };
}

}  // namespace

Case on(int architecture, Case c) {
  c.family = tactics;
  c.gpu.architecture = architecture;
  c.gpu.shared_bytes = nearest_architecture(architecture).shared_bytes;
  return c;
}

std::vector<Case> small_cases() {
  using namespace hopper;
  using enum Ending;
  using enum DType;
  const Size s0 = Size::symbol(0, "s0", {0, 1 << 14});
  const Size s1 = Size::symbol(1, "s1", {0, 1 << 14});
  const plan::View padded_rows{-1, 0, {2, 37, s0}, {37 * 144, 144, 1}};
  std::vector<Case> cases{
      matmul_case("sum_of_many_steps",
                  {dense({s0, 1096}), dense({1096, 56}), true, ResidualAndRelu, F16, {37}}),
      matmul_case("wide_tiles", {dense({131, 200}), dense({200, 248}), true, Nothing, BF16}),
      matmul_case("whole_tiles", {dense({256, 64}), dense({64, 96}), true, ResidualAndRelu}),
      matmul_case("unaligned_result",
                  {{-1, 16, {2, 35, 277}, {12000, 280, 1}}, {-1, 0, {2, 277, 37}, {0, 37, 1}}}),
      matmul_case("broadcast_keys", {{-1, 0, {2, 2, s0, 72}, {s0 * 144, 72, 144, 1}},
                                     {-1, 0, {2, 2, 72, s1}, {s1 * 72, 0, 1, 72}},
                                     false,
                                     Nothing,
                                     F16,
                                     {21, 43}}),
      matmul_case("ragged_values", {padded_rows,
                                    {-1, 0, {2, s0, 53}, {s0 * 56, 56, 1}},
                                    false,
                                    ResidualAndRelu,
                                    BF16,
                                    {141}}),
      with_tf32(matmul_case("tf32_values",
                            {padded_rows, dense({2, s0, 60}), false, Nothing, F32, {141}})),
      matmul_case("fp32_values", {padded_rows, dense({2, s0, 60}), false, Nothing, F32, {139}}),
      matmul_case("fp32_weights", {dense({70, 148}), dense({148, 52}), true, ResidualAndRelu, F32}),
      with_tf32(conv_case("tf32_window",
                          {{2, 9, 7, 24}, 56, square_window(3, 1, 1), ResidualAndRelu, F32})),
      conv_case("fp32_window", {{1, 11, 13, 16}, 24, square_window(3, 2, 1), Nothing, F32}),
      conv_case("many_chunks",
                {{s0, s1, 7, 192}, 56, square_window(3, 1, 1), ResidualAndRelu, F16, {2, 5}}),
      conv_case("image_statistics", {{2, 23, 19, 24}, 56, square_window(3, 2, 1), Statistics}),
      conv_case("pixel_statistics", {{2, 17, 9, 40}, 104, square_window(1, 1, 0), Statistics}),
      conv_case("uneven_groups",
                {{1, 9, 7, 120}, 168, square_window(3, 2, 1), Nothing, F16, {}, 6}),
      conv_case("dilated",
                {{2, 13, 17, 24}, 37, {{2, 3}, {1, 3}, {3, 2}, {0, 4}, {2, 1}}, Nothing, BF16}),
      conv_case("eight_channels", {{1, 21, 19, 8}, 32, square_window(7, 2, 3)}),
      conv_case("three_filters", {{1, 35, 19, 32}, 3, square_window(3, 1, 1), TransposedStore}),
      conv_case("long_window", {{1, 1, 70, 8}, 24, {{1, 128}, {1, 5}, {1, 1}, {0, 64}, {0, 300}}}),
      conv_case("small_volume",
                {{2, 5, 7, 6, 16}, 32, {{2, 3, 2}, {1, 2, 1}, {2, 1, 1}, {1, 1, 0}, {0, 1, 1}}}),
  };
  std::ranges::move(cases_of_codes(), std::back_inserter(cases));
  return cases;
}

bool lacks_instruction(const Case& c) {
  return is_float(c.step.precision) && is_narrow(c.step.precision) && c.gpu.architecture < 89;
}

std::vector<Case> all_cases() {
  std::vector<Case> cases = small_cases();
  for (Case& c : hopper::ragged_cases()) cases.push_back(std::move(c));
  return cases;
}

}  // namespace plumb::backend::cuda::mma
