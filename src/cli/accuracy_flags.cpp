#include "cli/accuracy_flags.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "plumb/error.h"
#include "plumb/io.h"

namespace plumb::cli {
namespace {

/// Each is "1e-3" for all outputs, or "name:1e-3" for one.
void set_limits(const std::vector<std::string>& texts, const char* flag,
                std::optional<double> Limits::* field, CheckOptions& options) {
  for (const std::string& text : texts) {
    const size_t split = text.find_last_of(":=");
    const char* end = text.data() + text.size();
    double value = 0;
    const auto parsed = std::from_chars(text.data() + (split + 1), end, value);
    if (parsed.ec != std::errc() || parsed.ptr != end || !(value >= 0)) {
      throw UsageError(fmt::format(
          "{} is '{}', but must be a number that is not negative, or OUTPUT:NUMBER", flag, text));
    }
    Limits& limits =
        split == std::string::npos ? options.limits : options.output_limits[text.substr(0, split)];
    limits.*field = value;
  }
}

}  // namespace

std::vector<Option> AccuracyFlags::options() {
  Description all{
      .options = {
          {"--tolerance", &tolerances_, "[OUTPUT:]T",
           "The largest max|got - exact| / max|exact| (default: a few times the rounding floor)"},
          {"--atol", &atols_, "[OUTPUT:]A",
           "Fail an element that is off by more than A + R * |exact|"},
          {"--rtol", &rtols_, "[OUTPUT:]R", "See --atol"},
          {"--against", &against_, "FILE",
           "Judge another runtime's saved tensors, computed in --precision; give two to see which "
           "is nearer"},
          {"--reference-model", &reference_model_, "FILE",
           "Take the exact results from this model, the original of TARGET"},
          {"--sweep", &sweep_, "", "Go across the dynamic sizes even with --inputs or --shapes"},
          {"--seconds", &seconds_, "S", "The time to spend on going across the dynamic sizes"},
          {"--steps", &steps_, "N", "With --state: the calls in a row that check also judges"}}};
  all.add(inputs_.options());
  all.add(target_.options(&inputs_));
  return all.options;
}

FilesRead AccuracyFlags::files_read() const {
  FilesRead read = target_.files_read(inputs_);
  read.models.push_back(reference_model_);
  read.others.insert(read.others.end(), against_.begin(), against_.end());
  return read;
}

CheckOptions AccuracyFlags::check_options(const Model& model) const {
  CheckOptions options{.inputs = inputs_.read(model),
                       .shapes = inputs_.shapes(),
                       .seed = inputs_.seed(),
                       .sweep = sweep_,
                       .seconds = seconds_,
                       .steps = steps_,
                       .metric = target_.metric()};
  set_limits(tolerances_, "--tolerance", &Limits::tolerance, options);
  set_limits(atols_, "--atol", &Limits::atol, options);
  set_limits(rtols_, "--rtol", &Limits::rtol, options);
  if (!reference_model_.empty()) options.reference_model = Model::load(reference_model_);
  return options;
}

std::pair<Engine, CheckOptions> AccuracyFlags::open(Console& console) const {
  CheckOptions bound{.metric = target_.metric()};
  set_limits(tolerances_, "--tolerance", &Limits::tolerance, bound);
  const Engine engine =
      target_.is_auto()
          ? engine_of(target_.search_auto(console, inputs_, bound.limits.tolerance), console)
          : target_.open(console);
  CheckOptions options = check_options(engine.model());
  if (!options.reference_model && (bound.metric || target_.is_auto()))
    options.reference_model = target_.unquantized(console);
  return {engine, std::move(options)};
}

AccuracyFlags::Saved AccuracyFlags::saved(Console& console) const {
  const auto [model, build_options] = target_.source(console);
  Saved saved{model, build_options, {}, check_options(model)};
  for (const std::string& path : against_) saved.runs.push_back({path, read_tensors(path)});
  const std::vector<Tensors>& first = saved.runs.front().iterations;
  const auto is_saved = [&](const TensorInfo& input) {
    return !first.empty() && first.front().contains(input.name);
  };
  if (!inputs_.has_files() && std::ranges::all_of(model.inputs(), is_saved))
    saved.options.inputs = first;
  return saved;
}

}  // namespace plumb::cli
