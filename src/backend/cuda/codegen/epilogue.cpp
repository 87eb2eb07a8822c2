#include "backend/cuda/codegen/epilogue.h"

#include <algorithm>

#include "backend/cuda/codegen/body.h"
#include "backend/cuda/codegen/statistics.h"
#include "backend/cuda/embedded.h"
#include "core/text.h"
#include "plan/kernel/kernel_edit.h"

namespace plumb::backend::cuda::codegen {
namespace {

/// The columns that a block of finish.cuh merges, unless their parts need all of its threads.
constexpr int kFinishSlots = 8;
constexpr int kMostFinishThreads = 1024;

/// The floats that one part of an image has for each column: a sum, then perhaps a count and an m2.
int fields_of(const Statistic& statistic) {
  return statistic.kind == ir::ReduceKind::Variance ? 3 : 1;
}

}  // namespace

struct Epilogue::State {
  State(const Problem& problem, const plan::Kernel& kernel, int width, bool wide, bool paired);

  Body new_body(int runs = 1);
  void open_at_row(Code& code, const std::string& signature) const;
  void write_rows(Code& code);
  void write_fetch(Code& code, const std::vector<int>& loads, bool constant);
  void write_compute(Code& code);
  void write_store(Code& code);
  void write_pairs(Code& code);
  void write_partials(Code& code);
  void write_totals(Code& code);
  std::string assemble(const Code& members) const;

  const plan::Kernel& kernel;
  const int last;
  const int width;
  const bool wide;
  const bool paired;
  const DType accumulator;
  Parameters parameters;
  std::vector<Statistic> statistics;
  std::vector<int> constant_loads, input_loads, stores;
  int fields = 0;
  int constant_registers = 0;

  std::vector<Access> inputs, outputs;
  std::string text;
  std::shared_ptr<const Source> finish;
};

Epilogue::State::State(const Problem& problem, const plan::Kernel& kernel, int width, bool wide,
                       bool paired)
    : kernel(kernel),
      last(static_cast<int>(kernel.axes.size()) - 1),
      width(width),
      wide(wide),
      paired(paired),
      accumulator(plan::accumulator_type(problem.step.precision)),
      parameters(problem),
      statistics(statistics_of(kernel)),
      stores(stores_of(kernel, false)) {
  std::vector<int> roots = stores;
  for (const Statistic& statistic : statistics) {
    roots.push_back(statistic.reduces[0]);
    fields += fields_of(statistic);
  }
  for (const int n : direct_loads(kernel, roots)) {
    const auto& load = *kernel.body[n].as<Instruction::Load>();
    bool by_column = parameters.is_constant(load.buffer) && load.mask.empty();
    for (const int id : load.offset.index_ids()) by_column = by_column && id == last;
    (by_column ? constant_loads : input_loads).push_back(n);
    if (by_column) {
      const size_t lanes = load.offset.has_index() ? width : 1;
      constant_registers +=
          static_cast<int>((lanes * byte_size(parameters.dtype(load.buffer)) + 3) / 4);
      continue;
    }
    inputs.push_back({parameters.dtype(load.buffer)});
    if (load.mask.empty())
      inputs.back().view = plan::as_view(load.buffer, load.offset, kernel.axes);
  }
  for (const int n : stores) {
    const auto& store = *kernel.body[n].as<Instruction::Store>();
    outputs.push_back(
        {parameters.dtype(store.buffer), plan::as_view(store.buffer, store.offset, kernel.axes)});
  }
  parameters.computes(product(kernel.axes));

  Code members;
  write_rows(members);
  write_fetch(members, constant_loads, true);
  write_fetch(members, input_loads, false);
  write_compute(members);
  write_store(members);
  if (paired) write_pairs(members);
  write_partials(members);
  write_totals(members);
  text = assemble(members);
  finish = std::make_shared<Source>(
      Source{"finish_reductions", text + std::string(embedded("codegen/finish.cuh"))});
}

Body Epilogue::State::new_body(int runs) {
  Body body(kernel, parameters, last, runs * width);
  body.name_flat(first_axes(last), "at.flat");
  return body;
}

void Epilogue::State::open_at_row(Code& code, const std::string& signature) const {
  code.open("DEVICE {} const", signature);
  for (int k = 0; k < last; ++k) code.line("[[maybe_unused]] const idx i{0} = at.i{0};", k);
}

void Epilogue::State::write_rows(Code& code) {
  std::vector<std::string> coordinates;
  std::vector<std::string> declarations;
  for (int k = 0; k < last; ++k) {
    coordinates.push_back(fmt::format("i{}", k));
    declarations.push_back(fmt::format("idx i{}", k));
  }
  const std::string all = join(coordinates, ", ");
  code.line("struct Row {{ idx flat, {}; }};", all);
  code.open("DEVICE Row row(idx flat) const");
  define_coordinates(code, "flat", digits_over(kernel.axes, first_axes(last), -1, 1), parameters);
  code.line("return {{flat, {}}};", all);
  code.close();

  std::string flat = "i0";
  for (int k = 1; k < last; ++k) {
    flat = fmt::format("({}) * {} + i{}", flat, parameters.value(kernel.axes[k]), k);
  }
  code.line("DEVICE Row row_at({}) const {{ return {{{}, {}}}; }}", join(declarations, ", "), flat,
            all);
}

void Epilogue::State::write_fetch(Code& code, const std::vector<int>& loads, bool constant) {
  Body body = new_body();
  const char* type = constant ? "Constants" : "Inputs";
  code.open("struct {}", type);
  for (int k = 0; k < loads.size(); ++k) code.line("{} in{};", body.pack_type(loads[k]), k);
  code.close(";");
  if (constant) {
    code.open("DEVICE Constants constants(idx i{}) const", last);
  } else {
    open_at_row(code, fmt::format("Inputs inputs(Row at, idx i{})", last));
  }
  code.line("{} fetched;", type);
  for (int k = 0; k < loads.size(); ++k) body.fetch(code, loads[k], fmt::format("fetched.in{}", k));
  code.line("return fetched;");
  code.close();
}

void Epilogue::State::write_compute(Code& code) {
  Body body = new_body();
  code.open("struct Results");
  for (int k = 0; k < stores.size(); ++k) code.line("{} out{};", body.pack_type(stores[k]), k);
  code.line("u32 peak_rank;");
  code.line("float reduced[{}][kWidth];", std::max<size_t>(statistics.size(), 1));
  code.close(";");

  open_at_row(code, fmt::format("Results compute(Row at, idx i{}, const Constants& fixed, const "
                                "Inputs& given, const Accumulator (&accumulators)[kWidth])",
                                last));
  for (int k = 0; k < constant_loads.size(); ++k) {
    body.use_fetched(constant_loads[k], fmt::format("fixed.in{}", k));
  }
  for (int k = 0; k < input_loads.size(); ++k) {
    body.use_fetched(input_loads[k], fmt::format("given.in{}", k));
  }
  for (int n = 0; n < kernel.body.size(); ++n) {
    if (!kernel.body[n].as<Instruction::Accumulator>()) continue;
    body.use_value(n, width == 1 ? "accumulators[0]" : "accumulators");
  }
  code.line("Results results;");
  code.line("results.peak_rank = 0;");
  for (int k = 0; k < stores.size(); ++k) {
    code.line("results.out{} = {};", k, body.packed_value(code, stores[k]));
    if (!body.is_watched(stores[k])) continue;
    const std::string rank = body.peak_rank(code, stores[k]);
    code.line("results.peak_rank = greatest(results.peak_rank, {});", rank);
  }
  for (int k = 0; k < statistics.size(); ++k) {
    code.line("LANES(kWidth) results.reduced[{}][l] = {};", k,
              body.lane(code, statistics[k].operand));
  }
  code.line("return results;");
  code.close();
}

void Epilogue::State::write_store(Code& code) {
  Body body = new_body();
  open_at_row(code, fmt::format("void store(Row at, idx i{}, const Results& results)", last));
  for (int k = 0; k < stores.size(); ++k) {
    body.write(code, stores[k], fmt::format("results.out{}", k));
  }
  // Not in compute(), which may be given rows that are out of range.
  if (std::ranges::any_of(stores, [&](int n) { return body.is_watched(n); }))
    code.line("{}.note(results.peak_rank);", parameters.watch());
  code.close();
}

void Epilogue::State::write_pairs(Code& code) {
  Body body = new_body(2);
  open_at_row(
      code,
      fmt::format("void inputs_of_pair(Row at, idx i{}, Inputs& first, Inputs& second)", last));
  for (int k = 0; k < input_loads.size(); ++k) {
    code.line("{} in{};", body.pack_type(input_loads[k]), k);
    body.fetch(code, input_loads[k], fmt::format("in{}", k));
    code.line("split_runs(in{0}, first.in{0}, second.in{0});", k);
  }
  code.close();
  open_at_row(
      code,
      fmt::format("void store_pair(Row at, idx i{}, const Results& first, const Results& second)",
                  last));
  for (int k = 0; k < stores.size(); ++k)
    body.write(code, stores[k], fmt::format("join_runs(first.out{0}, second.out{0})", k));
  code.close();
}

/// The partials are floats [image, part, field, column].
void Epilogue::State::write_partials(Code& code) {
  std::string spread = "false";
  std::string first_field = "0";
  for (int k = 0; k < statistics.size(); ++k) {
    if (fields_of(statistics[k]) > 1) spread += fmt::format(" || r == {}", k);
    first_field += fmt::format(" + (r > {} ? {} : 0)", k, fields_of(statistics[k]));
  }
  const std::string columns = parameters.value(kernel.axes[last]);
  code.line("DEVICE static constexpr bool needs_spread(int r) {{ return {}; }}", spread);
  code.open("DEVICE float* partial(int r, idx image, idx part, idx column) const");
  code.line("return partials + (i64(image * parts + part) * {} + {}) * {} + column;", fields,
            first_field, columns);
  code.close();
  code.open(
      "DEVICE void write_partial(int r, idx image, idx part, idx column, Moments<float> m) const");
  code.line("float* to = partial(r, image, part, column);");
  code.line("to[0] = m.sum;");
  code.line("if (needs_spread(r)) to[{0}] = m.count, to[2 * {0}] = m.m2;", columns);
  code.close();
}

void Epilogue::State::write_totals(Code& code) {
  Body body(kernel, parameters, last, 1);
  code.open("DEVICE void write_totals(idx i0, idx i{}, const Moments<float> (&totals)[{}]) const",
            last, std::max<size_t>(statistics.size(), 1));
  for (int k = 0; k < statistics.size(); ++k) {
    const std::string count =
        parameters.value(product(std::span(kernel.axes).subspan(1, last - 1)));
    for (const int n : statistics[k].reduces) {
      body.define(code, n, reduced_value(kernel.body[n], fmt::format("totals[{}]", k), count));
    }
  }
  for (const int n : stores_of(kernel, true)) body.store(code, n);
  code.close();
}

std::string Epilogue::State::assemble(const Code& members) const {
  std::vector<std::string> declarations = parameters.declarations("epilogue_");
  std::vector<std::string> names = parameters.names("epilogue_");
  Code code;
  code.append(preamble(wide));
  code.open("struct Epilogue");
  code.line("static constexpr int kWidth = {}, kReductions = {};", width, statistics.size());
  code.line("static constexpr bool kPaired = {};", paired);
  code.line("using Accumulator = {};", type_name(accumulator));
  for (const std::string& declaration : parameters.declarations()) code.line("{};", declaration);
  code.line("float* partials = nullptr;");
  code.line("idx parts = 0;");
  const std::string watch = parameters.watch_declaration();
  code.line("mutable {}", watch.empty() ? "Watch<0> watch{};" : watch);
  code.append(members.text());
  code.close(";");
  if (!statistics.empty()) {
    declarations.insert(declarations.end(), {"float* epilogue_partials", "idx epilogue_parts"});
    names.insert(names.end(), {"epilogue_partials", "epilogue_parts"});
  }
  code.line("#define EPILOGUE_PARAMETERS {}{}", names.empty() ? "" : ", ",
            join(declarations, ", "));
  code.line("#define EPILOGUE_ARGUMENTS {}", join(names, ", "));
  return code.text();
}

Epilogue::Epilogue(const Problem& problem, const plan::Kernel& kernel, int width, bool wide,
                   bool paired)
    : state_(std::make_shared<State>(problem, kernel, width, wide, paired)) {}

const std::string& Epilogue::text() const { return state_->text; }
const std::vector<Epilogue::Access>& Epilogue::inputs() const { return state_->inputs; }
const std::vector<Epilogue::Access>& Epilogue::outputs() const { return state_->outputs; }
int Epilogue::constant_registers() const { return state_->constant_registers; }
int Epilogue::reductions() const { return static_cast<int>(state_->statistics.size()); }

bool Epilogue::needs_wide(const Bindings& sizes) const {
  return state_->parameters.needs_wide(sizes);
}

size_t Epilogue::partial_bytes(const Bindings& sizes, int64_t parts) const {
  const Dims& axes = state_->kernel.axes;
  return axes.front().evaluate(sizes) * parts * state_->fields * axes.back().evaluate(sizes) *
         sizeof(float);
}

void Epilogue::bind(const Bindings& sizes, const Partials& partials,
                    std::vector<Argument>& to) const {
  state_->parameters.bind(sizes, state_->wide, to);
  if (reductions() == 0) return;
  to.emplace_back(Pointer{Pointer::Space::Workspace, 0, partials.byte_offset});
  to.push_back(index_argument(partials.parts, state_->wide));
}

void Epilogue::finish(const Bindings& sizes, const Partials& partials, Launches& launches) const {
  const int64_t images = state_->kernel.axes.front().evaluate(sizes);
  const int64_t columns = state_->kernel.axes.back().evaluate(sizes);
  if (reductions() == 0 || images * columns == 0) return;
  // A thread takes four parts at once. Of thousands, a column has more threads, and so more blocks
  // share the work.
  const int team = std::max(power_of_two(divide_up(partials.parts, 4), 4, 64),
                            power_of_two(divide_up(partials.parts, 8), 4, kMostFinishThreads));
  const int slots = std::min(kFinishSlots, kMostFinishThreads / team);
  const int threads = team * slots;
  KernelLaunch launch{.source = state_->finish,
                      .grid = {images * divide_up(columns, slots), 1, 1},
                      .block = {threads, 1, 1},
                      .shared_bytes = threads * 3 * int{sizeof(float)},
                      .arguments = {index_argument(columns, state_->wide), int32_t{slots}}};
  bind(sizes, partials, launch.arguments);
  launches.kernels.push_back(std::move(launch));
  launches.workspace_bytes = std::max(launches.workspace_bytes,
                                      partials.byte_offset + partial_bytes(sizes, partials.parts));
}

}  // namespace plumb::backend::cuda::codegen
