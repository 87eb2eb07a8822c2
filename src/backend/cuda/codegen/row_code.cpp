#include "backend/cuda/codegen/row_code.h"

#include <algorithm>
#include <numeric>

namespace plumb::backend::cuda::codegen {
namespace {

/// Up to this many vectors a thread, it is worth holding constants until the pass that uses them.
constexpr int kChunksForEarlyConstants = 2;

class RowWriter {
 public:
  RowWriter(const plan::Kernel& kernel, const RowShape& shape, Parameters& parameters)
      : kernel_(kernel),
        shape_(shape),
        parameters_(parameters),
        body_(kernel, parameters, shape.axis, shape.width) {
    body_.name_flat(shape.kept, "row_start");
    body_.name_flat(shape.reduced, "position");
    for (const int axis : shape.reduced) count_ *= kernel.axes[axis];
    parameters.computes(product(kernel.axes));
  }

  Code repeated(Teams teams, plan::BufferId own) {
    own_ = own;
    return resident(teams);
  }

  Code resident(Teams teams) {
    chunks_ = static_cast<int>(divide_up(shape_.length.constant(), teams.team));
    first_ = "member";
    if (shape_.length.constant() != int64_t{chunks_} * teams.team) {
      in_row_ = fmt::format("c < {} || at < {}", chunks_ - 1, shape_.length.constant());
    }
    Code declarations;
    declarations.line("constexpr int team = {}, slots = {};", teams.team, teams.slots);
    body_.keep_points(declarations, chunks_);

    locate(own_ ? "turn" : "blockIdx.x");
    for (int pass = 0; pass < shape_.passes; ++pass) {
      if (pass == 0 || chunks_ <= kChunksForEarlyConstants) fetch_chunks(body_, pass, true);
    }
    wait();
    for (int pass = 0; pass <= shape_.stages; ++pass) {
      if (pass < shape_.passes) fetch_chunks(body_, pass, false);
      start_pass(pass);
      if (pass < shape_.passes) {
        visit_chunks(body_, pass);
        settle(pass);
      }
      merge(pass);
    }
    store_rows();
    declarations.append(code_.text());
    return declarations;
  }

  Code streaming() {
    chunks_ = shape_.width < 4 ? 8 : 4;
    first_ = "first";
    in_row_ = "at < end";
    code_.line("idx block = blockIdx.x;");
    code_.line("const idx part = take_digit(block, phase < {} ? parts : 1);", shape_.passes);
    locate("block");
    code_.line("const idx length = {};", parameters_.value(shape_.length));
    code_.line(
        "const idx share = parts == 1 ? length : (length + parts * team - 1) / (parts * team) * "
        "team;");
    code_.line("const idx end = least<idx>(length, (part + 1) * share);");
    wait();
    for (int pass = 0; pass <= shape_.stages; ++pass) {
      start_pass(pass);
      if (pass < shape_.passes) stream(pass);
      merge(pass);
      if (pass < shape_.stages) save_states(pass);
    }
    code_.line("if (part != 0) return;");
    store_rows();
    return code_;
  }

 private:
  /// A thread past the last row repeats that row, so as to reach every barrier, but stores nothing.
  void locate(const std::string& block) {
    code_.line("const int member = threadIdx.x {};", shape_.along_rows ? "% team" : "/ slots");
    code_.line("const idx rows = {};", parameters_.value(shape_.rows));
    code_.line("const idx wanted = idx({}) * slots + threadIdx.x {};", block,
               shape_.along_rows ? "/ team" : "% slots");
    code_.line("const bool live = wanted < rows;");
    code_.line("const idx row = live ? wanted : rows - 1;");
    code_.line("[[maybe_unused]] const idx row_start = row * {};", shape_.state_lanes());
    coordinates("row", shape_.kept);
  }

  void coordinates(const std::string& number, const std::vector<int>& axes) {
    define_coordinates(code_, number, digits_over(kernel_.axes, axes, shape_.axis, shape_.width),
                       parameters_);
  }

  void locate_point() {
    code_.line("[[maybe_unused]] const idx position = at * {};",
               shape_.along_rows ? shape_.width : 1);
    coordinates("at", shape_.reduced);
  }

  void wait() {
    for (int n = 0; n < kernel_.body.size(); ++n) {
      const Instruction& instruction = kernel_.body[n];
      if (instruction.per_row && instruction.as<Instruction::Load>() && instruction.args.empty() &&
          body_.reads_constant(n)) {
        body_.fetch(code_, n);
      }
    }
    code_.line("grid_wait();");
  }

  /// The Reduces and the Stores of points that a pass is for.
  std::vector<int> roots(int pass) const {
    std::vector<int> result;
    for (const Statistic& statistic : shape_.statistics) {
      if (statistic.stage == pass + 1) result.push_back(statistic.reduces[0]);
    }
    for (const int n : stores_of(kernel_, false)) {
      if (kernel_.body[n].stage == pass) result.push_back(n);
    }
    return result;
  }

  void open_chunks() {
    code_.open("UNROLL for (int c = 0; c < {}; ++c)", chunks_);
    code_.line("const idx at = c * team + {};", first_);
    code_.open("if ({})", in_row_);
    locate_point();
  }

  void close_chunks() {
    code_.close();
    code_.close();
  }

  void fetch_chunks(Body& body, int pass, bool constants_only) {
    std::vector<int> loads = direct_loads(kernel_, roots(pass));
    std::erase_if(loads, [&](int n) {
      return kernel_.body[n].per_row || body.is_fetched(n) ||
             (constants_only && !body_.reads_constant(n));
    });
    if (loads.empty()) return;
    for (const int n : loads) code_.line("{} r{}[{}];", body_.pack_type(n), n, chunks_);
    open_chunks();
    for (const int n : loads) body.fetch(code_, n, fmt::format("r{}[c]", n));
    close_chunks();
  }

  template <class Action>
  void for_statistics(int pass, Action action) {
    for (int k = 0; k < shape_.statistics.size(); ++k) {
      if (shape_.statistics[k].stage == pass + 1) action(shape_.statistics[k], k);
    }
  }

  void start_pass(int pass) {
    for (int n = 0; n < kernel_.body.size(); ++n) {
      const Instruction& instruction = kernel_.body[n];
      if (instruction.per_row && instruction.stage == pass &&
          !instruction.as<Instruction::Store>()) {
        body_.lane(code_, n);
      }
    }
    for_statistics(pass, [&](const Statistic& statistic, int k) {
      code_.line("{} state{}[{}];", statistic.state_type(), k, shape_.state_lanes());
      if (is_shifted(statistic)) {
        code_.line("Shifted<{}, {}> shifted{};", type_name(statistic.type), shape_.width, k);
      }
    });
  }

  /// Along a row, a whole vector can go into a variance at once instead.
  bool is_shifted(const Statistic& statistic) const {
    return !shape_.along_rows && statistic.kind == ir::ReduceKind::Variance;
  }

  void settle(int pass) {
    for_statistics(pass, [&](const Statistic& statistic, int k) {
      if (!is_shifted(statistic)) return;
      code_.line("LANES({0}) state{1}[l] = shifted{1}.moments(l);", shape_.width, k);
    });
  }

  void visit_chunks(Body& body, int pass) {
    open_chunks();
    visit_point(body, pass);
    close_chunks();
  }

  void visit_point(Body& body, int pass) {
    for_statistics(pass, [&](const Statistic& statistic, int k) {
      if (statistic.kind == ir::ReduceKind::Variance) {
        const std::string values = body.spread(code_, statistic.operand, shape_.width);
        code_.line("{}{}{}.add({});", shape_.along_rows ? "state" : "shifted", k,
                   shape_.along_rows ? "[0]" : "", values);
        return;
      }
      const char* position = shape_.along_rows ? ", position + l" : ", position";
      code_.line("LANES({}) state{}[{}].add({}{});", shape_.width, k, shape_.along_rows ? "0" : "l",
                 body.lane(code_, statistic.operand), statistic.finds_position() ? position : "");
    });
    for (const int n : roots(pass)) {
      if (!kernel_.body[n].as<Instruction::Store>()) continue;
      const std::string pack = body.packed_value(code_, n);
      const bool shared = own_ && kernel_.body[n].as<Instruction::Store>()->buffer != own_;
      code_.open("if (live{})", shared ? " && blockIdx.x == 0" : "");
      body.write(code_, n, pack);
      body.watch(code_, n);
      code_.close();
    }
  }

  std::string saved_state(const Statistic& statistic, int k, const char* part) const {
    return fmt::format(
        "reinterpret_cast<{0}*>(workspace + i64({1}) * rows * parts * {2})"
        "[(i64(row) * {3} + l) * parts + {4}]",
        statistic.state_type(), k, shape_.state_lanes() * shape_.state_bytes(),
        shape_.state_lanes(), part);
  }

  void stream(int pass) {
    Body body = body_;
    code_.open("if (phase <= {})", pass);
    code_.line("#pragma unroll 1");
    code_.open("for (idx first = part * share + member; first < end; first += {} * team)", chunks_);
    fetch_chunks(body, pass, false);
    visit_chunks(body, pass);
    for_statistics(pass, [&](const Statistic& statistic, int k) {
      if (is_shifted(statistic)) code_.line("shifted{}.recentre();", k);
    });
    code_.close();
    settle(pass);
    code_.close();
    if (pass == shape_.stages) return;
    code_.line("#pragma unroll 1");
    code_.open("for (idx from = member; phase > {} && from < parts; from += team)", pass);
    for_statistics(pass, [&](const Statistic& statistic, int k) {
      code_.line("LANES({}) state{}[l].merge({});", shape_.state_lanes(), k,
                 saved_state(statistic, k, "from"));
    });
    code_.close();
  }

  void merge(int pass) {
    for_statistics(pass, [&](const Statistic& statistic, int k) {
      if (shape_.along_rows) {
        code_.line("merge_row(state{}[0], team);", k);
      } else {
        code_.line("merge_columns(state{}, slots, team);", k);
      }
      for (const int n : statistic.reduces) {
        const std::string state = fmt::format("state{}[{}]", k, body_.width_of(n) > 1 ? "l" : "0");
        body_.define(code_, n, reduced_value(kernel_.body[n], state, parameters_.value(count_)));
      }
    });
  }

  void save_states(int pass) {
    code_.open("if (phase == {})", pass);
    for_statistics(pass, [&](const Statistic& statistic, int k) {
      code_.line("LANES({}) if (live && member == 0) {} = state{}[l];", shape_.state_lanes(),
                 saved_state(statistic, k, "part"), k);
    });
    code_.line("return;");
    code_.close();
  }

  void store_rows() {
    code_.line("if (!live || member != 0{}) return;", own_ ? " || blockIdx.x != 0" : "");
    for (const int n : stores_of(kernel_, true)) body_.store(code_, n);
  }

  const plan::Kernel& kernel_;
  const RowShape& shape_;
  Parameters& parameters_;
  Body body_;
  Code code_;
  Size count_ = 1;
  int chunks_ = 0;
  std::optional<plan::BufferId> own_;  ///< As repeated_rows_code() has it.
  std::string first_;                  ///< The position of a thread's chunk 0.
  std::string in_row_ = "true";        ///< Whether chunk `c`, at `at`, is to be visited.
};

}  // namespace

RowShape::RowShape(const plan::Kernel& kernel, int axis, const Parameters& parameters)
    : axis(axis),
      width(dividing_width(kernel.axes[axis], preferred_width(kernel, axis, parameters))),
      along_rows(kernel.reduced[axis]),
      statistics(statistics_of(kernel)) {
  for (int k = 0; k < kernel.axes.size(); ++k) (kernel.reduced[k] ? reduced : kept).push_back(k);
  rows = count_of(digits_over(kernel.axes, kept, axis, width));
  length = count_of(digits_over(kernel.axes, reduced, axis, width));
  for (const Statistic& statistic : statistics) stages = std::max(stages, statistic.stage);
  passes = stages;
  for (const int n : stores_of(kernel, false)) passes = std::max(passes, kernel.body[n].stage + 1);
}

int RowShape::state_bytes() const {
  int bytes = 0;
  int alignment = 1;
  for (const Statistic& statistic : statistics) {
    bytes = std::max(bytes, statistic.state_bytes());
    alignment = std::max(alignment, std::gcd(statistic.state_bytes(), 8));
  }
  return static_cast<int>(divide_up(bytes, alignment) * alignment);
}

std::string resident_text(const std::string& entry, const plan::Kernel& kernel,
                          const RowShape& shape, Teams teams, Parameters& parameters) {
  const Code code = RowWriter(kernel, shape, parameters).resident(teams);
  return kernel_text(entry, {teams.threads()}, parameters, code);
}

Code repeated_rows_code(const plan::Kernel& kernel, const RowShape& shape, Teams teams,
                        Parameters& parameters, plan::BufferId own) {
  return RowWriter(kernel, shape, parameters).repeated(teams, own);
}

std::string streaming_text(const std::string& entry, const plan::Kernel& kernel,
                           const RowShape& shape, Parameters& parameters) {
  const Code code = RowWriter(kernel, shape, parameters).streaming();
  return kernel_text(entry, {shape.along_rows ? kMaxRowThreads : kMaxColumnThreads}, parameters,
                     code, {"idx team", "idx slots", "idx parts", "idx phase", "char* workspace"});
}

}  // namespace plumb::backend::cuda::codegen
