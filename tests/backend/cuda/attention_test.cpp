#include "backend/cuda/attention/attention.h"
#include "backend/architectures.h"

#include <cfloat>
#include <cmath>

#include "backend/cuda/nvrtc.h"
#include "core/parallel.h"
#include "core/text.h"
#include "plan/half_range.h"
#include "workbench.h"

namespace plumb::backend::cuda {
namespace {

enum class Mask { None, ByKey, Full, Constant };

struct Case {
  std::string name;
  DType type = DType::F16;
  int64_t batch = 2, heads = 2, key_heads = 2, queries = 37, keys = 37, depth = 64,
          value_depth = 64;
  Mask mask = Mask::None;
  float fill = -INFINITY;
  ir::AttentionOptions options{0.7};
  bool dynamic = false;
  /// The keys grow evenly to this many times their size, so later ones bring ever higher scores.
  float growth = 1;
  /// The first keys of every item are masked, and are NaN if the bias replaces their scores.
  /// The bias is then 0 where it is no mask.
  int64_t padding = 0;
  /// A glob of the tactics to run.
  std::string tactics = "*";

  int64_t mask_rows() const { return mask >= Mask::Full ? queries : 1; }
};

void PrintTo(const Case& c, std::ostream* out) { *out << c.name; }

/// Ragged lengths. The first row of the last item is wholly masked.
Tensor make_bias(const Case& c) {
  Tensor bias = random_tensor(DType::F32, c.batch * c.mask_rows() * c.keys, 4);
  if (c.padding > 0) std::ranges::fill(bias.values<float>(), 0.0F);
  for (int64_t row = 0; row < c.batch * c.mask_rows(); ++row)
    for (int64_t key = 0; key < c.keys; ++key)
      if (row == (c.batch - 1) * c.mask_rows() || key < c.padding ||
          (key * 7 / c.keys + row) % 3 == 0)
        bias.values<float>()[row * c.keys + key] = c.fill;
  return bias;
}

constexpr unsigned kKeySeed = 2;

Tensor make_operand(const Case& c, int64_t count, unsigned seed) {
  if (seed != kKeySeed || count == 0) return random_tensor(c.type, count, seed);
  Tensor keys = random_tensor(DType::F32, count, seed);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t key = i / (c.key_heads * c.depth) % c.keys;
    float& x = keys.values<float>()[i];
    x *= 1 + (c.growth - 1) * static_cast<float>(key) / static_cast<float>(c.keys);
    if (key < c.padding && c.options.bias_replaces) x = NAN;
  }
  return keys.to(c.type);
}

/// Tensors are [batch, sequence, head, column], as a transformer has them.
struct Layer {
  explicit Layer(const Case& c) : c(c) {
    const Size queries = c.dynamic ? Size::symbol(0, "queries") : c.queries;
    const Size keys = c.dynamic ? Size::symbol(1, "keys") : c.keys;
    const auto view = [&](int64_t heads, const Size& rows, int64_t columns, unsigned seed) {
      const Size count = c.batch * heads * rows * columns;
      const plan::BufferId buffer =
          seed == 0 ? bench.output(c.type, count)
                    : bench.input(make_operand(c, count.evaluate(sizes()), seed));
      return plan::View{buffer,
                        0,
                        {c.batch, heads, rows, columns},
                        {rows * heads * columns, columns, heads * columns, 1}};
    };
    work = {view(c.heads, queries, c.depth, 1),        view(c.key_heads, keys, c.depth, kKeySeed),
            view(c.key_heads, keys, c.value_depth, 3), std::nullopt,
            view(c.heads, queries, c.value_depth, 0),  c.options};
    if (c.mask != Mask::None)
      work.bias = {
          c.mask == Mask::Constant ? bench.constant(make_bias(c)) : bench.input(make_bias(c)),
          0,
          {c.batch, c.heads, queries, keys},
          {c.mask_rows() * keys, 0, c.mask >= Mask::Full ? keys : 0, 1}};
    bench.add_step(
        work, {work.q.buffer, work.k.buffer, work.v.buffer, work.bias ? work.bias->buffer : -1},
        work.output.buffer);
  }

  Bindings sizes() const { return {c.queries, c.keys}; }

  KernelTactics tactics(const Gpu& gpu) const {
    return attention::tactics({bench.segment.steps[0], bench.buffers, gpu, plan::kHalfOverflow});
  }

  std::vector<double> exact() const {
    const auto q = bench.given(work.q.buffer);
    const auto k = bench.given(work.k.buffer);
    const auto v = bench.given(work.v.buffer);
    const auto bias = work.bias ? bench.given(work.bias->buffer) : std::vector<double>();
    std::vector<double> out(c.batch * c.queries * c.heads * c.value_depth);
    for (int64_t row = 0; row < c.batch * c.queries * c.heads; ++row) {
      const int64_t b = row / c.heads / c.queries;
      const int64_t i = row / c.heads % c.queries;
      const auto key_row = [&](int64_t j) {
        return (b * c.keys + j) * c.key_heads + row % c.heads / (c.heads / c.key_heads);
      };
      std::vector<double> scores(c.keys);
      double peak = -HUGE_VAL;
      for (int64_t j = 0; j < c.keys; ++j) {
        const double* key = &k[key_row(j) * c.depth];
        const double* query = &q[row * c.depth];
        double& score = scores[j];
        for (int64_t d = 0; d < c.depth; ++d) score += c.options.scale * query[d] * key[d];
        const double offset =
            work.bias ? bias[(b * c.mask_rows() + i % c.mask_rows()) * c.keys + j] : 0;
        score = c.options.bias_replaces && offset == c.fill ? offset : score + offset;
        if (c.options.causal && j > i + c.keys - c.queries) score = -HUGE_VAL;
        peak = std::max(peak, score);
      }
      if (peak == -HUGE_VAL && c.options.zero_masked_rows) continue;
      double total = 0;
      for (double& score : scores) total += score = std::exp(score - peak);
      for (int64_t j = 0; j < c.keys; ++j) {
        const double* value = &v[key_row(j) * c.value_depth];
        double* sums = &out[row * c.value_depth];
        for (int64_t d = 0; d < c.value_depth; ++d) sums[d] += scores[j] / total * value[d];
      }
    }
    return out;
  }

  Case c;
  Workbench bench;
  plan::Attention work;
};

const std::vector<Case> kCases = {
    {.name = "ragged", .queries = 197, .keys = 197},
    {.name = "more_tiles_than_blocks",
     .batch = 25,
     .heads = 8,
     .queries = 130,
     .keys = 40,
     .depth = 16,
     .value_depth = 16,
     .mask = Mask::ByKey},
    {.name = "long_and_causal", .batch = 1, .queries = 150, .keys = 411, .options = {0.7, true}},
    {.name = "more_queries_than_causal_keys", .queries = 70, .keys = 21, .options = {0.7, true}},
    {.name = "padding_with_the_lowest_float", .keys = 128, .mask = Mask::ByKey, .fill = -FLT_MAX},
    {.name = "masked_rows_give_nan", .keys = 150, .mask = Mask::Full},
    {.name = "masked_rows_give_zeros", .mask = Mask::Full, .options = {0.7, true, true}},
    {.name = "constant_bias",
     .queries = 75,
     .keys = 147,
     .depth = 32,
     .value_depth = 32,
     .mask = Mask::Constant,
     .options = {0.7, false, true}},
    {.name = "grouped_decoding",
     .type = DType::BF16,
     .heads = 6,
     .queries = 1,
     .keys = 300,
     .depth = 128,
     .value_depth = 128,
     .options = {0.3, true},
     .dynamic = true},
    {.name = "decoding_with_masked_rows",
     .heads = 4,
     .queries = 1,
     .keys = 700,
     .mask = Mask::ByKey},
    {.name = "unaligned_heads", .depth = 13, .value_depth = 21, .options = {-0.7}},
    {.name = "wide_heads", .keys = 70, .depth = 256, .value_depth = 200},
    {.name = "wider_than_tensor_cores_take", .depth = 300, .value_depth = 300},
    {.name = "no_keys", .keys = 0, .depth = 24, .value_depth = 24, .dynamic = true},
    {.name = "rising_scores",
     .queries = 200,
     .keys = 700,
     .depth = 40,
     .value_depth = 40,
     .growth = 30,
     .tactics = "*pipelined*"},
    {.name = "scores_in_the_millions",
     .type = DType::BF16,
     .queries = 70,
     .keys = 300,
     .depth = 80,
     .value_depth = 80,
     .options = {1e6},
     .tactics = "*pipelined*"},
    {.name = "several_causal_tiles_for_each_block",
     .batch = 3,
     .heads = 24,
     .key_heads = 4,
     .queries = 260,
     .keys = 150,
     .depth = 8,
     .value_depth = 8,
     .options = {-0.7, true, true},
     .dynamic = true,
     .growth = 40,
     .tactics = "*pipelined*"},
    {.name = "nan_behind_left_padding",
     .queries = 200,
     .keys = 901,
     .depth = 32,
     .value_depth = 32,
     .mask = Mask::ByKey,
     .fill = -1e30F,
     .options = {.scale = 0.7, .bias_replaces = true},
     .padding = 130,
     .tactics = "*wgmma*"},
    {.name = "short_tiles_outnumber_their_slots",
     .batch = 70,
     .heads = 10,
     .queries = 65,
     .keys = 90,
     .depth = 8,
     .value_depth = 8,
     .tactics = "*pipelined*"},
    {.name = "keys_deeper_than_values",
     .batch = 1,
     .queries = 200,
     .keys = 300,
     .depth = 192,
     .options = {0.3},
     .tactics = "*wgmma*"},
    {.name = "fp32_with_more_queries_than_causal_keys",
     .type = DType::F32,
     .key_heads = 1,
     .queries = 200,
     .keys = 70,
     .depth = 32,
     .value_depth = 4,
     .mask = Mask::ByKey,
     .options = {0.7, true, true},
     .dynamic = true},
    {.name = "fp32",
     .type = DType::F32,
     .keys = 131,
     .depth = 40,
     .value_depth = 72,
     .mask = Mask::Full,
     .options = {0.7, true}},
};

constexpr std::array kAmpereAndHopper{Gpu{86, 82, 99 * 1024}, Gpu{}};
using NamedLaunch = std::pair<std::string, KernelLaunch>;

/// Of each tactic that can run the layer.
std::vector<NamedLaunch> launches_of(const Layer& layer, const Gpu& gpu) {
  std::vector<NamedLaunch> launches;
  for (const auto& tactic : layer.tactics(gpu))
    if (const auto bound = tactic->bind(layer.sizes()))
      launches.emplace_back(tactic->name(), bound->kernels.at(0));
  return launches;
}

class AttentionCase : public testing::TestWithParam<Case> {};
INSTANTIATE_TEST_SUITE_P(, AttentionCase, testing::ValuesIn(kCases),
                         testing::PrintToStringParamName());

TEST_P(AttentionCase, FitsTheSharedMemoryOfEveryArchitecture) {
  const Layer layer(GetParam());
  for (const Architecture& architecture : kArchitectures) {
    const std::vector<NamedLaunch> launches =
        launches_of(layer, {architecture.number, 40, architecture.shared_bytes});
    EXPECT_FALSE(launches.empty());
    for (const auto& [name, launch] : launches)
      EXPECT_LE(launch.shared_bytes, architecture.shared_bytes) << name;
  }
}

/// The others differ from these in their data, which is nothing to the compiler.
std::vector<Case> cases_of_all_tactics() {
  std::vector<Case> cases = kCases;
  std::erase_if(cases, [](const Case& c) { return c.tactics != "*"; });
  return cases;
}

class AttentionForm : public testing::TestWithParam<Case> {};
INSTANTIATE_TEST_SUITE_P(, AttentionForm, testing::ValuesIn(cases_of_all_tactics()),
                         testing::PrintToStringParamName());

TEST_P(AttentionForm, CompilesForAmpereAndHopper) {
  if (!has_nvrtc()) GTEST_SKIP() << "there is no NVRTC";
  const Layer layer(GetParam());
  for (const Gpu& gpu : kAmpereAndHopper) {
    const std::vector<NamedLaunch> launches = launches_of(layer, gpu);
    ASSERT_FALSE(launches.empty());
    EXPECT_FALSE(compile(*launches.back().second.source, gpu.architecture).empty());
  }
}

// Every tactic for every case would take minutes, so the cases take turns.
TEST(Attention, EveryTacticCompilesForAmpereAndHopper) {
  if (!has_nvrtc()) GTEST_SKIP() << "there is no NVRTC";
  for (const Gpu& gpu : kAmpereAndHopper) {
    std::map<std::string, std::vector<std::shared_ptr<const Source>>> sources;
    for (const Case& c : cases_of_all_tactics()) {
      // Of the pipelined kernel, one for each number of rows.
      for (const auto& [name, launch] : launches_of(Layer(c), gpu))
        sources[name.ends_with("pipelined") ? name.substr(0, name.find('x')) : name].push_back(
            launch.source);
    }
    size_t turn = 0;
    for (const auto& [name, of_cases] : sources)
      EXPECT_FALSE(compile(*of_cases[turn++ % of_cases.size()], gpu.architecture).empty()) << name;
  }
}

TEST_P(AttentionCase, EveryTacticMatchesFloat64AndRepeatsItsBits) {
  REQUIRE_GPU();
  const Layer model(GetParam());
  const std::vector<double> exact = model.exact();
  const KernelTactics tactics = model.tactics(gpu_at_hand().value());
  parallel_jobs(std::ssize(tactics), [&](int64_t i) {
    if (!glob_match(GetParam().tactics, tactics[i]->name())) return;
    SCOPED_TRACE(tactics[i]->name());
    Layer layer(GetParam());
    for (const auto& other : tactics)
      if (other != tactics[i])
        layer.bench.segment.steps[0].disabled_tactics.push_back(other->name());
    layer.bench.segment.steps[0].disabled_tactics.emplace_back("cudnn*");
    layer.bench.bind(layer.sizes());
    if (layer.bench.logged("is switched off")) return;  // Not on this GPU, or at these sizes.
    ASSERT_EQ(layer.bench.launch->tactic(0), tactics[i]->name());
    layer.bench.run();
    const std::vector<double> got = layer.bench.read(layer.work.output.buffer);
    // The weights are rounded as well as the result.
    EXPECT_LE(error(got, exact), 2 * rounding_error(GetParam().type));
    layer.bench.run();
    EXPECT_EQ(error(layer.bench.read(layer.work.output.buffer), got), 0);
  });
}

TEST(Attention, CudnnMatchesFloat64) {
  REQUIRE_GPU();
  Layer layer({.batch = 1, .queries = 100, .keys = 520});
  layer.bench.segment.steps[0].disabled_tactics = {"attention-*"};
  layer.bench.bind();
  if (layer.bench.logged("is switched off")) GTEST_SKIP() << "this cuDNN has no such attention";
  layer.bench.run();
  EXPECT_LE(error(layer.bench.read(layer.work.output.buffer), layer.exact()),
            2 * rounding_error(DType::F16));
}

}  // namespace
}  // namespace plumb::backend::cuda
