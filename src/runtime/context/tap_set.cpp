#include "runtime/context/tap_set.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "core/fail.h"
#include "core/text.h"
#include "model/edit.h"
#include "reference/reference.h"

namespace plumb::runtime {
namespace {

const model::Node* producer_of(const model::Graph& graph, const std::string& name) {
  const auto found = std::ranges::find_if(graph.nodes, [&](const model::Node& node) {
    return std::ranges::find(node.outputs, name) != node.outputs.end();
  });
  return found == graph.nodes.end() ? nullptr : &*found;
}

TapStatistics from_sums(std::span<const double> sums) {
  TapStatistics statistics{.count = static_cast<int64_t>(sums[plan::kCount]),
                           .nan_count = static_cast<int64_t>(sums[plan::kNans]),
                           .inf_count = static_cast<int64_t>(sums[plan::kInfs])};
  const double finite = sums[plan::kCount] - sums[plan::kNans] - sums[plan::kInfs];
  if (finite > 0) {
    statistics.min = sums[plan::kMin];
    statistics.max = sums[plan::kMax];
    statistics.mean = sums[plan::kSum] / finite;
    statistics.rms = std::sqrt(sums[plan::kSquares] / finite);
  }
  return statistics;
}

}  // namespace

void check_tensor_name(const model::Graph& graph, const std::string& name) {
  std::vector<std::string> names;
  for (const model::ValueInfo& input : graph.inputs) names.push_back(input.name);
  for (const auto& [initializer, tensor] : graph.initializers) names.push_back(initializer);
  for (const model::Node& node : graph.nodes) {
    names.insert(names.end(), node.outputs.begin(), node.outputs.end());
  }
  if (name.empty() || std::ranges::find(names, name) == names.end()) {
    fail<UsageError>("the model has no tensor '{}' to tap{}", name, suggestion(name, names));
  }
}

TapStatistics statistics_of(const Tensor& tensor) {
  std::array<double, plan::kTapStatistics> sums{};
  sums[plan::kCount] = static_cast<double>(tensor.count());
  sums[plan::kMin] = std::numeric_limits<double>::infinity();
  sums[plan::kMax] = -sums[plan::kMin];
  const Tensor wide = tensor.to(DType::F64);
  for (const double value : wide.values<double>()) {
    sums[plan::kNans] += std::isnan(value);
    sums[plan::kInfs] += std::isinf(value);
    if (!std::isfinite(value)) continue;
    sums[plan::kMin] = std::min(sums[plan::kMin], value);
    sums[plan::kMax] = std::max(sums[plan::kMax], value);
    sums[plan::kSum] += value;
    sums[plan::kSquares] += value * value;
  }
  return from_sums(sums);
}

struct TapSet::Side {
  plan::Tap tap;
  CompiledSegment compiled;
  BoundSegments bound;
  std::vector<void*> addresses;
  std::map<plan::BufferId, Allocation> owned;
  Allocation workspace;
  DeviceTensor output;
  Allocation with_own_sign;
};

TapSet::TapSet(const model::Model& source, Execution& execution, ContextResources& resources)
    : source_(source), execution_(execution), resources_(resources) {}

TapSet::~TapSet() = default;

TapSet::Side* TapSet::side_for(const Key& key) {
  if (const auto known = sides_.find(key); known != sides_.end()) return known->second.get();
  const Variant& variant = execution_.variant();
  auto tap = variant.program->tap(key.first, key.second);
  if (!tap) return nullptr;

  auto side = std::make_unique<Side>(Side{.tap = std::move(*tap)});
  const backend::Unit unit{&side->tap.buffers, &side->tap.segment};
  side->compiled = std::move(compile_segments({&unit, 1}, resources_.device(),
                                              variant.signature.typical, resources_.monitor())[0]);
  side->addresses.resize(side->tap.buffers.size());
  if (side->tap.after) {
    interruptions_.push_back({.after = *side->tap.after,
                              .side_launch = [this, &side = *side] { return prepare(side); }});
    std::ranges::stable_sort(interruptions_, {}, &Interruption::after);
  }
  return (sides_[key] = std::move(side)).get();
}

TapOrigin TapSet::add(const std::string& name, bool statistics_only) {
  const Side* side = side_for({name, statistics_only});
  if (!side && statistics_only) side = side_for({name, false});
  if (side) return side->tap.stored ? TapOrigin::Stored : TapOrigin::Fused;
  const auto is_constant = [&](const std::string& tensor) {
    const auto& inputs = execution_.variant().signature.inputs;
    return source_.graph.initializers.contains(tensor) &&
           std::ranges::count(inputs, tensor, &import::Signature::Input::name) == 0;
  };
  Recipe recipe;
  std::set<std::string> seen{name};
  for (std::vector<std::string> pending{name}; !pending.empty();) {
    const model::Node* node = producer_of(source_.graph, pending.back());
    pending.pop_back();
    for (const std::string& read : node ? model::names_read(*node) : std::vector<std::string>{}) {
      if (read.empty() || is_constant(read)) continue;
      if (!seen.insert(read).second) continue;
      (side_for({read, false}) ? recipe.ingredients : pending).push_back(read);
    }
  }
  recipes_[name] = std::move(recipe);
  return TapOrigin::Recomputed;
}

backend::SideLaunch TapSet::prepare(Side& side) {
  BoundSegment& bound = side.bound.at(side.compiled, execution_.sizes(), resources_);
  std::ranges::copy(execution_.addresses(), side.addresses.begin());
  for (const auto& [buffer, bytes] : bound.kept) {
    side.addresses[buffer] = resources_.reserve(side.owned[buffer], bytes);
  }
  void* workspace = resources_.reserve(side.workspace, bound.launch->workspace_bytes());
  const plan::Port& port = side.tap.output;
  side.output = {side.addresses[port.buffer], side.tap.buffers[port.buffer].dtype,
                 evaluate(port.dims, execution_.sizes())};
  return {.after = side.tap.after ? side.tap.after->step : 0,
          .launch = bound.launch.get(),
          .steps = static_cast<int>(side.tap.segment.steps.size()),
          .addresses = {side.addresses, workspace}};
}

void TapSet::finish_run(uint64_t random_key) {
  random_key_ = random_key;
  for (auto& [key, side] : sides_) {
    if (side->tap.after) continue;
    const backend::SideLaunch last = prepare(*side);
    last.launch->run(last.addresses, 0, last.steps);
  }
}

Tensor TapSet::download(const Side& side) {
  Tensor tensor = resources_.download(side.output);
  if (!side.tap.has_other_sign) return tensor;
  Tensor codes = Tensor::uninitialized(side.tap.declared, tensor.shape());
  const auto* first = static_cast<const uint8_t*>(tensor.data());
  std::transform(first, first + tensor.count(), static_cast<uint8_t*>(codes.data()),
                 [](uint8_t code) { return static_cast<uint8_t>(code ^ 0x80); });
  return codes;
}

DeviceTensor TapSet::upload(const Tensor& host, Allocation& place) {
  void* data = resources_.reserve(place, host.byte_count());
  resources_.queue().upload(data, host.data(), host.byte_count());
  return {data, host.dtype(), host.shape()};
}

Tensor TapSet::recompute(const std::string& name, const Recipe& recipe) {
  Tensors ingredients;
  std::vector<model::ValueInfo> declared;
  for (const std::string& ingredient : recipe.ingredients) {
    const Side& side = *sides_.at({ingredient, false});
    const Tensor tensor = download(side);
    declared.push_back(model::declare(ingredient, side.tap.declared, tensor.shape()));
    ingredients[ingredient] = tensor;
  }
  DType type = DType::F32;
  const auto note_type = [&](const model::Node&, const std::string& given, DType as_declared,
                             Tensor&) {
    if (given == name && as_declared == DType::F64) type = as_declared;
  };
  const Tensor exact = reference::evaluate(model::extract(source_, declared, {name}), ingredients,
                                           {.on_tensor = note_type, .random_key = random_key_})
                           .at(name);
  return is_float(exact.dtype()) ? exact.to(type) : exact;
}

DeviceTensor TapSet::output(const std::string& name) {
  if (const auto found = sides_.find({name, false}); found != sides_.end()) {
    Side& side = *found->second;
    return side.tap.has_other_sign ? upload(download(side), side.with_own_sign) : side.output;
  }
  const auto recipe = recipes_.find(name);
  if (recipe == recipes_.end()) fail<UsageError>("only the statistics of '{}' are tapped", name);
  return upload(recompute(name, recipe->second), recipe->second.result);
}

TapStatistics TapSet::statistics(const std::string& name) {
  const auto side = sides_.find({name, true});
  if (side == sides_.end()) return statistics_of(resources_.download(output(name)));
  const Tensor sums = resources_.download(side->second->output);
  return from_sums(sums.values<double>());
}

}  // namespace plumb::runtime
