#include "runtime/inputs/seeded_inputs.h"

#include <algorithm>
#include <chrono>
#include <set>

#include "core/align.h"
#include "core/fail.h"
#include "core/text.h"
#include "reference/reference.h"
#include "runtime/engine/engine_state.h"
#include "runtime/inputs/samples.h"
#include "runtime/inputs/valid_inputs.h"
#include "runtime/tools/observe.h"

namespace plumb {
namespace runtime {
namespace {

constexpr size_t kMostSwitchSettings = 8;
constexpr std::chrono::seconds kLongestSearch{15};

/// Nodes that may refuse floats for their values alone, by a branch or a size that those decide.
constexpr std::string_view kDataDependent[] = {"Compress", "If",   "Loop",  "NonMaxSuppression",
                                               "NonZero",  "Scan", "Unique"};

/// One set of inputs to try.
struct Candidate {
  Shapes shapes;
  size_t setting = 0;
  Variety variety = Variety::Varied;
  std::set<size_t> varied_anyway;  ///< Positions of inputs.
};

size_t count_settings(const std::vector<InputRole>& roles) {
  size_t count = 1;
  for (const InputRole& role : roles)
    count = std::min(count * std::max<size_t>(role.choices.size(), 1), kMostSwitchSettings);
  return count;
}

/// The extent that lengths measure: of the largest input's axes other than the batch, the first
/// that is dynamic, or else the first.
int64_t sequence_extent(const std::vector<TensorInfo>& inputs, const Shapes& shapes,
                        int64_t batch) {
  const TensorInfo& largest = *std::ranges::max_element(
      inputs, {}, [&](const TensorInfo& input) { return element_count(shapes.at(input.name)); });
  const Shape& shape = shapes.at(largest.name);
  const auto batch_axis = std::ranges::find(shape, batch) - shape.begin();
  int64_t first = 0;
  for (int64_t axis = 0; axis < std::ssize(largest.shape); ++axis) {
    if (axis == batch_axis) continue;
    if (largest.shape[axis] < 0) return shape[axis];
    if (first <= 1) first = shape[axis];
  }
  return first;
}

class InputSearch {
 public:
  InputSearch(const Engine& engine, const Model& original, uint64_t seed)
      : engine_(engine),
        source_(*engine.model().source()),
        signature_(engine.state()->signature()),
        roles_(find_input_roles(source_, *original.source())),
        seed_(seed) {}

  Tensors find(const Shapes& given, size_t first_setting) {
    const std::vector<Shapes> sizes = candidate_shapes(engine_, roles_, given);
    const size_t settings = count_settings(roles_);
    Tensors inputs = make({sizes.front(), first_setting % settings});
    if (is_surely_valid(sizes.front()) || (!engine_.state()->is_reference() && engine_runs(inputs)))
      return inputs;
    deadline_ = std::chrono::steady_clock::now() + kLongestSearch;
    for (size_t k = 0; k < settings; ++k) {
      for (const Shapes& shapes : sizes) {
        for (const Variety variety : {Variety::Varied, Variety::Plain, Variety::Trivial}) {
          const Candidate candidate{shapes, (first_setting + k) % settings, variety};
          if (accepts(candidate)) return make(most_varied(candidate));
          if (!has_time()) give_up(sizes.front());
        }
      }
    }
    give_up(sizes.front());
  }

  Tensors make(const Candidate& candidate) const {
    const Bindings sizes = signature_ ? sizes_near(*signature_, candidate.shapes) : Bindings{};
    Tensors inputs;
    size_t setting = candidate.setting;
    for (size_t k = 0; k < roles_.size(); ++k) {
      SampleRequest request = request_for(k, candidate, sizes);
      if (const size_t choices = request.role.choices.size(); choices > 0) {
        request.choice = setting % choices;
        setting /= choices;
      }
      // The importer made sizes of this input's elements, and has found values that suit those.
      const Dims& elements = signature_ ? signature_->inputs[k].elements : Dims();
      const bool has_own_values =
          request.role.role == Role::Switch ||
          (request.role.role == Role::Length && request.variety != Variety::Trivial);
      inputs[request.name] =
          std::ssize(elements) == element_count(request.shape) && !elements.empty() &&
                  !has_own_values
              ? Tensor(request.shape, evaluate(elements, sizes)).to(request.dtype)
              : sample_tensor(request);
    }
    for (const auto& [name, shape] : candidate.shapes) {
      if (!inputs.contains(name)) inputs[name] = optional_input(name, shape);
    }
    return inputs;
  }

 private:
  /// One whose shape was given. It keeps the model's own values if they have that shape.
  Tensor optional_input(const std::string& name, const Shape& shape) const {
    const Tensor& usual = source_.graph.initializers.at(name);
    if (usual.shape() == shape) return aligned(usual).clone();
    return sample_tensor({.name = name, .dtype = usual.dtype(), .shape = shape, .seed = seed_});
  }

  bool has_time() const { return std::chrono::steady_clock::now() < deadline_; }

  SampleRequest request_for(size_t k, const Candidate& candidate, const Bindings& sizes) const {
    const TensorInfo& input = engine_.inputs()[k];
    SampleRequest request{input.name, input.dtype, candidate.shapes.at(input.name), roles_[k]};
    request.seed = seed_;
    request.variety = candidate.varied_anyway.contains(k) ? Variety::Varied : candidate.variety;
    int64_t& limit = request.role.limit;
    if (roles_[k].role == Role::Length) {
      if (limit == 0)
        limit = sequence_extent(engine_.inputs(), candidate.shapes, element_count(request.shape));
    } else if (signature_) {
      const int64_t indexed = engine_.state()->index_limits()[k].evaluate(sizes);
      if (indexed > 0) limit = indexed;
    }
    for (size_t other = 0; other < roles_.size(); ++other) {
      if (const int axis = roles_[other].cache_axis; axis >= 0)
        request.first_position = candidate.shapes.at(engine_.inputs()[other].name)[axis];
    }
    return request;
  }

  /// Most models take any floats, and running them only to learn that would double the wait.
  bool is_surely_valid(const Shapes& shapes) const {
    const auto is_float_input = [](const TensorInfo& input) { return is_float(input.dtype); };
    const auto depends_on_data = [](const model::Node& node) {
      return std::ranges::count(kDataDependent, node.op_type) > 0;
    };
    return std::ranges::all_of(engine_.inputs(), is_float_input) &&
           std::ranges::none_of(roles_, &InputRole::becomes_integer) &&
           std::ranges::none_of(source_.graph.nodes, depends_on_data) &&
           fits_compiled_plan(engine_, shapes);
  }

  /// In a context of its own, whose memory is freed at once.
  bool engine_runs(const Tensors& inputs) const {
    try {
      create_context(engine_, Overflows::Ignored).run(inputs);
      return true;
    } catch (const Cancelled&) {
      throw;
    } catch (const Error&) {
      return false;
    }
  }

  /// The reference decides, so that inputs on which the engine fails by its own fault are kept, and
  /// so that no plan is compiled for inputs that are then dropped.
  bool accepts(const Candidate& candidate) {
    try {
      const Tensors inputs = make(candidate);
      try {
        reference::evaluate(source_, inputs, {.threads = engine_.options().threads});
      } catch (const UnsupportedError&) {
        engine_.create_context().run(inputs);
      }
      return true;
    } catch (const InputError& error) {
      if (first_refusal_.empty()) first_refusal_ = error.what();
      return false;
    }
  }

  /// Usually one input was to blame, and the others can be varied again.
  Candidate most_varied(Candidate accepted) {
    for (size_t k = 0; k < roles_.size() && accepted.variety != Variety::Varied && has_time();
         ++k) {
      accepted.varied_anyway.insert(k);
      if (!accepts(accepted)) accepted.varied_anyway.erase(k);
    }
    return accepted;
  }

  [[noreturn]] void give_up(const Shapes& first) const {
    std::vector<std::string> shapes;
    for (const auto& [name, shape] : first)
      shapes.push_back(fmt::format("'{}' ({})", name, to_string(shape)));
    fail<InputError>(
        "Plumb invented the inputs, since none were given, and the model refused every set that it "
        "tried. The first was {}: {}. Give real inputs with --inputs (in Python, `inputs`), or "
        "other sizes with --shapes",
        join(shapes, ", "), first_refusal_);
  }

  const Engine& engine_;
  const model::Model& source_;
  const import::Signature* signature_;
  std::vector<InputRole> roles_;
  uint64_t seed_;
  std::chrono::steady_clock::time_point deadline_;
  std::string first_refusal_;
};

}  // namespace

size_t count_switch_settings(const Engine& engine, const Model& original) {
  return count_settings(find_input_roles(*engine.model().source(), *original.source()));
}

Tensors seeded_inputs(const Engine& engine, const Model& original, const Shapes& shapes,
                      uint64_t seed, size_t setting) {
  return InputSearch(engine, original, seed).find(shapes, setting);
}

Tensors untried_inputs(const Engine& engine, const Shapes& shapes) {
  return InputSearch(engine, engine.model(), 0).make({shapes});
}

}  // namespace runtime

Tensors Engine::sample_inputs(const Shapes& shapes, uint64_t seed) const {
  return runtime::seeded_inputs(*this, model(), shapes, seed, 0);
}

}  // namespace plumb
