#include <algorithm>
#include <cmath>
#include <cstring>
#include <deque>
#include <set>

#include "backend/backend.h"
#include "backend/codegen/cases.h"
#include "backend/codegen/emulator.h"
#include "backend/cuda/codegen/codegen.h"
#include "backend/cuda/nvrtc.h"
#include "core/fail.h"
#include "core/half.h"
#include "core/text.h"
#include "plan/half_range.h"
#include "plan/kernel/kernel_edit.h"

namespace plumb::backend::cuda::testing {
namespace {

void complete(Case& c) {
  plan::finish(c.kernel);
  std::visit(Overloaded{[&](plan::Generated& work) { work.kernel = c.kernel; },
                        [&](plan::MatMul& work) { work.epilogue = c.kernel; },
                        [&](plan::Conv& work) { work.epilogue = c.kernel; }, [](auto&) {}},
             c.step.work);
  c.step.name = "tested";
  c.step.precision = c.buffers[0].dtype;
}

std::vector<Tensor> contents_of(const Case& c, const Bindings& sizes) {
  std::vector<Tensor> contents;
  for (size_t id = 0; id < c.buffers.size(); ++id) {
    Tensor values(DType::F64, {c.buffers[id].count.evaluate(sizes)});
    const std::span<double> elements = values.values<double>();
    for (int64_t n = 0; n < values.count(); ++n) elements[n] = c.fills[id](n);
    contents.push_back(values.to(c.buffers[id].dtype));
  }
  return contents;
}

/// A step compiled by a device, with every tactic but `tactic` switched off if that is given.
class OnDevice {
 public:
  OnDevice(Device& device, const Case& c, const KernelTactics& all = {}, std::string tactic = "")
      : device_(device), case_(c), segment_{{c.step}}, tactic_(std::move(tactic)) {
    std::vector<std::string>& disabled = segment_.steps[0].disabled_tactics;
    if (!all.empty()) disabled = {"cudnn*", "cublas*", "wgmma*", "mma*", "fma*"};
    for (const auto& other : all) {
      if (other->name() != tactic_) disabled.push_back(other->name());
    }
    const Unit unit{&c.buffers, &segment_, plan::kHalfOverflow};
    executable_ = std::move(device.compile({&unit, 1}, c.sizes[0], {})[0]);
  }

  Outcome run(const Bindings& sizes, const std::vector<Tensor>& contents) const {
    const auto queue = device_.create_queue();
    const auto launch = executable_->bind(*queue, sizes, {});
    if (!tactic_.empty() && launch->tactic(0) != "empty") {
      EXPECT_EQ(launch->tactic(0), tactic_);
    }
    std::vector<Memory> memory;
    std::vector<void*> addresses(contents.size());
    for (size_t id = 0; id < contents.size(); ++id) {
      if (case_.buffers[id].role == plan::Buffer::Role::Constant) continue;
      addresses[id] = memory.emplace_back(device_.allocate(contents[id].byte_count())).get();
      queue->upload(addresses[id], contents[id].data(), contents[id].byte_count());
    }
    const Memory workspace = device_.allocate(launch->workspace_bytes());
    const Memory flags = device_.allocate_host(case_.step.id + 1);
    auto* overflows = static_cast<uint8_t*>(flags.get());
    overflows[case_.step.id] = 0;
    launch->run({addresses, workspace.get(), overflows}, 0, 1);
    Outcome outcome{contents};
    for (const BufferId id : case_.step.writes) {
      outcome.buffers[id] = contents[id].clone();
      queue->download(outcome.buffers[id].data(), addresses[id], contents[id].byte_count());
    }
    outcome.fault = queue->synchronize();
    outcome.overflowed = overflows[case_.step.id] != 0;
    return outcome;
  }

 private:
  Device& device_;
  const Case& case_;
  plan::Segment segment_;
  std::string tactic_;
  std::unique_ptr<Executable> executable_;
};

bool same_bits(const Tensor& a, const Tensor& b) {
  return a.byte_count() == 0 || std::memcmp(a.data(), b.data(), a.byte_count()) == 0;
}

::testing::AssertionResult agrees(const Tensor& got, const Tensor& expected, double tolerance) {
  if (same_bits(got, expected)) return ::testing::AssertionSuccess();
  const DType type = got.dtype();
  const double rounding = is_float(type) ? std::ldexp(2, -float_format(type).significand_bits) : 0;
  const double slack = !is_float(type) ? 0 : type == DType::F64 ? tolerance * 1e-8 : tolerance;
  const Tensor wide_got = got.to(DType::F64), wide_expected = expected.to(DType::F64);
  const auto a = wide_got.values<double>(), b = wide_expected.values<double>();
  for (int64_t n = 0; n < got.count(); ++n) {
    if (a[n] == b[n] || (std::isnan(a[n]) && std::isnan(b[n]))) continue;
    const double allowed = rounding * std::abs(b[n]) + slack * std::max(std::abs(b[n]), 1.0);
    if (std::isfinite(b[n]) && std::abs(a[n] - b[n]) <= allowed) continue;
    return ::testing::AssertionFailure() << fmt::format("[{}] is {}, not {}", n, a[n], b[n]);
  }
  if (is_float(type)) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << "the low bits of an integer differ";
}

void compare(const Case& c, const Outcome& expected, const Outcome& first, const Outcome& second) {
  EXPECT_EQ(first.fault, expected.fault);
  EXPECT_EQ(first.overflowed, expected.overflowed);
  EXPECT_EQ(first.overflowed, c.overflows.value_or(first.overflowed));
  for (const BufferId id : c.step.writes) {
    EXPECT_TRUE(agrees(first.buffers[id], expected.buffers[id], c.tolerance)) << "buffer " << id;
    EXPECT_TRUE(same_bits(first.buffers[id], second.buffers[id])) << "buffer " << id;
  }
}

/// The sources that the tactics launch, which NVRTC must take.
std::vector<std::shared_ptr<const Source>> compiled_sources(
    const std::vector<Case>& cases, const std::vector<KernelTactics>& tactics) {
  std::vector<std::shared_ptr<const Source>> sources;
  std::set<std::string> seen;
  for (size_t n = 0; n < cases.size(); ++n) {
    for (const auto& tactic : tactics[n]) {
      for (const Bindings& sizes : cases[n].sizes) {
        const Launches launches = tactic->bind(sizes).value();
        for (const KernelLaunch& launch : launches.kernels) {
          if (!seen.insert(launch.source->text).second) continue;
          compile(*launch.source, cases[n].gpu.architecture);
          sources.push_back(launch.source);
        }
      }
    }
  }
  return sources;
}

std::vector<Tensor> packed_for(const KernelTactic& tactic, const std::vector<Tensor>& contents) {
  std::vector<Tensor> packed;
  for (const PackedConstant& form : tactic.packed())
    packed.push_back(form.pack(contents[form.from]));
  return packed;
}

}  // namespace

void KernelTest::SetUp() {
  if (!has_nvrtc()) GTEST_SKIP() << "NVRTC is not installed";
  if (GetParam() == Where::Gpu && cuda_device_count() == 0) GTEST_SKIP() << "there is no GPU";
}

void KernelTest::check(std::vector<Case> cases) {
  std::vector<KernelTactics> tactics;
  for (Case& c : cases) {
    complete(c);
    tactics.push_back(codegen::tactics({c.step, c.buffers, c.gpu, plan::kHalfOverflow}));
    for (const std::string& glob : c.offers) {
      const auto matches = [&](const auto& tactic) { return glob_match(glob, tactic->name()); };
      EXPECT_TRUE(std::ranges::any_of(tactics.back(), matches)) << c.name << " lacks " << glob;
    }
  }
  const auto cpu = open_cpu(1);
  const auto gpu = GetParam() == Where::Gpu ? open_cuda(0, nullptr) : nullptr;
  std::optional<Emulator> emulator;
  if (!gpu) emulator.emplace(compiled_sources(cases, tactics));

  for (size_t n = 0; n < cases.size(); ++n) {
    const Case& c = cases[n];
    ASSERT_FALSE(tactics[n].empty()) << c.name;
    const OnDevice oracle(*cpu, c);
    std::deque<OnDevice> on_gpu;
    for (const auto& tactic : tactics[n]) {
      if (gpu) on_gpu.emplace_back(*gpu, c, tactics[n], tactic->name());
    }
    for (const Bindings& sizes : c.sizes) {
      const std::vector<Tensor> contents = contents_of(c, sizes);
      const Outcome expected = oracle.run(sizes, contents);
      for (size_t k = 0; k < tactics[n].size(); ++k) {
        const KernelTactic& tactic = *tactics[n][k];
        SCOPED_TRACE(fmt::format("{} by {} at {}", c.name, tactic.name(), to_string(sizes)));
        const auto run = [&](bool backwards) {
          return gpu ? on_gpu[k].run(sizes, contents)
                     : emulator->run(*tactic.bind(sizes), c.buffers, contents,
                                     packed_for(tactic, contents), backwards);
        };
        compare(c, expected, run(false), run(true));
      }
    }
  }
}

}  // namespace plumb::backend::cuda::testing
