#include "backend/cpu/tile/program.h"

#include <bit>
#include <map>

#include "backend/cpu/tile/chains.h"
#include "backend/cpu/tile/maps.h"
#include "core/fail.h"

namespace plumb::backend::cpu {
namespace {

using Kind = Node::Kind;
using plan::Instruction;

class Lowering {
 public:
  Lowering(TileProgram& program, const Resources& resources)
      : program_(program), resources_(resources) {}

  void lower(const plan::Kernel& kernel) {
    auto joined = join_code_maps(kernel);
    join_chains(kernel, joined);
    std::vector<bool> is_part(joined.size());
    for (const auto& map : joined) {
      if (!map) continue;
      for (const int part : map->parts) is_part[part] = true;
    }
    for (size_t i = 0; i < joined.size(); ++i) {
      if (is_part[i]) {
        node_of_.push_back(-1);
      } else if (const auto& map = joined[i]) {
        lower(kernel.body[i], *map);
      } else {
        lower(kernel.body[i]);
      }
    }
  }

 private:
  void lower(const Instruction& instruction, const JoinedMap& joined) {
    per_row_ = instruction.per_row;
    Node node{.kind = Kind::Map, .type = instruction.type, .map = joined.map};
    for (const auto& [position, otherwise] : joined.args) {
      const Node literal{.literal = std::bit_cast<uint32_t>(otherwise)};
      node.args.push_back(position < 0 ? add(literal) : node_of_.at(position));
    }
    program_.cost += std::ssize(joined.parts);
    node_of_.push_back(add(std::move(node)));
  }

  void lower(const Instruction& instruction) {
    per_row_ = instruction.per_row;
    Node node{.type = instruction.type};
    for (const int arg : instruction.args) node.args.push_back(node_of_.at(arg));
    std::visit([&](const auto& op) { describe(op, node); }, instruction.op);
    node_of_.push_back(add(std::move(node)));
    if (const auto* op = instruction.as<Instruction::Indirect>())
      indirect_[op->id] = node_of_.back();
  }

  void describe(const Instruction::Literal& op, Node& node) {
    if (is_float(node.type)) return convert(DType::F64, &op.real, node.type, &node.literal, 1);
    convert(DType::I64, &op.integer, node.type, &node.literal, 1);
  }
  void describe(const Instruction::IndexValue& op, Node& node) {
    node = {.kind = Kind::Index, .form = form_of(op.value)};
  }
  void describe(const Instruction::Test& op, Node& node) { node = test_of(op.conditions); }
  void describe(const Instruction::Load& op, Node& node) {
    node = {.kind = Kind::Load,
            .type = node.type,
            .form = form_of(op.offset),
            .mask = checks_of(op.mask),
            .buffer = resources_.slot(op.buffer)};
  }
  void describe(const Instruction::Indirect& op, Node& node) {
    node = {.kind = Kind::Indirect,
            .args = {node.args.at(0), value_of(op.extent), add(test_of(op.mask))}};
  }
  void describe(const Instruction::Apply& op, Node& node) {
    node.kind = Kind::Map;
    node.op = op.op;
    node.map = find_map(op.op, program_.nodes[node.args.back()].type);
  }
  void describe(const Instruction::Convert& op, Node& node) {
    node.kind = Kind::Convert;
    node.through = op.to;
  }
  void describe(const Instruction::Reduce& op, Node& node) {
    node.kind = Kind::Reduce;
    node.reduce = op.kind;
    per_row_ = true;
  }
  void describe(const Instruction::Accumulator&, Node& node) { node.kind = Kind::Accumulator; }
  void describe(const Instruction::Store& op, Node& node) {
    node = {.kind = Kind::Store,
            .args = {node.args.at(0)},
            .form = form_of(op.offset),
            .buffer = resources_.slot(op.buffer)};
  }

  int add(Node node) {
    const int position = static_cast<int>(program_.nodes.size());
    node.per_row = per_row_;
    node.reads = node.args;
    const auto read_extras = [&](int form) {
      for (const int extra : program_.forms[form].extras) node.reads.push_back(extra);
    };
    if (node.form >= 0) read_extras(node.form);
    for (const Check& check : node.mask) read_extras(check.form);
    for (const int read : node.reads) {
      program_.nodes[read].readers.push_back(position);
      node.stage = std::max(node.stage, program_.nodes[read].stage);
    }
    node.stage += node.kind == Kind::Reduce;
    program_.cost += node.op ? ir::info(*node.op).cost : 1;
    program_.nodes.push_back(std::move(node));
    return position;
  }

  std::vector<Check> checks_of(const std::vector<Condition>& conditions) {
    std::vector<Check> checks;
    checks.reserve(conditions.size());
    for (const Condition& c : conditions) checks.push_back({c.kind, form_of(c.expression)});
    return checks;
  }

  Node test_of(const std::vector<Condition>& conditions) {
    return {.kind = Kind::Test, .type = DType::Bool, .mask = checks_of(conditions)};
  }

  bool is_axis(const Atom& atom) const {
    return atom.kind == Atom::Kind::Index && atom.id < std::ssize(program_.axes);
  }

  int form_of(const Size& size) {
    Form form{size.constant(), Dims(program_.axes.size()), {}};
    for (const Term& term : size.terms()) {
      Size scale = term.coefficient;
      Dims moving;
      for (const auto& factor : term.factors) {
        const Size atom = Size::from_atom(factor);
        if (atom.has_index()) {
          moving.push_back(atom);
        } else {
          scale *= atom;
        }
      }
      if (moving.empty()) {
        form.constant += scale;
      } else if (moving.size() == 1 && is_axis(*moving[0].as_atom())) {
        form.strides[moving[0].as_atom()->id] += scale;
      } else {
        if (scale != 1) moving.push_back(scale);
        int product = value_of(moving[0]);
        for (size_t i = 1; i < moving.size(); ++i) {
          product = combine(find_map(ir::ScalarOp::Mul, DType::I64), product, value_of(moving[i]));
        }
        form.extras.push_back(product);
      }
    }
    program_.forms.push_back(std::move(form));
    return static_cast<int>(program_.forms.size()) - 1;
  }

  int combine(MapFunction map, int a, int b) {
    return add({.kind = Kind::Map, .args = {a, b}, .map = map});
  }

  /// The node that computes `size`, made if there is none yet.
  int value_of(const Size& size) {
    for (const auto& [known, node] : values_) {
      if (known == size && (program_.nodes[node].per_row || !per_row_)) return node;
    }
    const int node = new_value_of(size);
    values_.emplace_back(size, node);
    return node;
  }

  int new_value_of(const Size& size) {
    const Atom* atom = size.as_atom();
    if (atom == nullptr || !size.has_index() || is_axis(*atom)) {
      return add({.kind = Kind::Index, .form = form_of(size)});
    }
    if (atom->kind == Atom::Kind::Index) return indirect_.at(atom->id);
    const int a = value_of(atom->arguments[0]);
    const int b = value_of(atom->arguments[1]);
    switch (atom->kind) {
      case Atom::Kind::FloorDiv: return combine(floor_division_map(), a, b);
      case Atom::Kind::Mod: return combine(floor_remainder_map(), a, b);
      case Atom::Kind::Min: return combine(find_map(ir::ScalarOp::Min, DType::I64), a, b);
      default: return combine(find_map(ir::ScalarOp::Max, DType::I64), a, b);
    }
  }

  TileProgram& program_;
  const Resources& resources_;
  bool per_row_ = false;
  std::vector<int> node_of_;
  std::map<int, int> indirect_;
  std::vector<std::pair<Size, int>> values_;
};

void find_direct_stores(TileProgram& program) {
  for (int i = 0; i < std::ssize(program.nodes); ++i) {
    const Node& store = program.nodes[i];
    if (store.kind != Kind::Store || store.per_row || store.reads.size() != 1) continue;
    Node& value = program.nodes[store.args[0]];
    const bool makes_it = value.kind == Kind::Map || value.kind == Kind::Load;
    if (makes_it && !value.per_row && value.type == store.buffer.dtype) {
      value.store = i;
    }
  }
}

/// Notes which axes each value varies along, and which values are worth keeping for the next tile.
void find_kept_nodes(TileProgram& program) {
  constexpr int kMostKept = 64;
  if (program.axes.size() >= 64) return;
  for (Node& node : program.nodes) {
    const auto take_in = [&](int form) {
      for (size_t axis = 0; axis < program.axes.size(); ++axis)
        node.axes |= uint64_t{program.forms[form].strides[axis] != 0} << axis;
    };
    if (node.form >= 0) take_in(node.form);
    for (const Check& check : node.mask) take_in(check.form);
    for (const int read : node.reads) node.axes |= program.nodes[read].axes;
    if (node.kind == Kind::Reduce || node.kind == Kind::Accumulator || node.kind == Kind::Store)
      node.axes = ~uint64_t{0};
    const bool is_free =
        node.kind == Kind::Literal || (node.kind == Kind::Load && node.reads.empty());
    if (!is_free && node.store < 0 && std::popcount(node.axes) < std::ssize(program.axes) &&
        program.kept_registers < kMostKept)
      node.kept_place = program.kept_registers++;
  }
}

/// A pass runs some of the nodes, in the same order, so one assignment serves every pass.
void assign_registers(TileProgram& program) {
  std::vector<int> free;
  for (int i = 0; i < std::ssize(program.nodes); ++i) {
    Node& node = program.nodes[i];
    if (node.per_row) {
      node.place = program.row_registers++;
    } else if (node.kind != Kind::Store && node.kind != Kind::Literal) {
      if (free.empty()) free.push_back(program.point_registers++);
      node.place = free.back();
      free.pop_back();
    }
    for (const int read : node.reads) {
      const Node& source = program.nodes[read];
      if (source.per_row || source.place < 0 || source.readers.back() != i) continue;
      if (std::ranges::find(free, source.place) == free.end()) free.push_back(source.place);
    }
  }
}

}  // namespace

TileProgram::TileProgram(const plan::Kernel& kernel, const Resources& resources)
    : axes(kernel.axes), reduced(kernel.reduced) {
  reduced.resize(axes.size());
  Lowering(*this, resources).lower(kernel);
  find_direct_stores(*this);
  find_kept_nodes(*this);
  assign_registers(*this);
}

BoundProgram::BoundProgram(const TileProgram& source, const Bindings& sizes)
    : program(source), extents(evaluate(source.axes, sizes)) {
  extents.push_back(1);
  row_axis = col_axis = spare_axis();
  table.reserve(program.forms.size() * (extents.size() + 1));
  for (const Form& form : program.forms) {
    for (const Size& stride : form.strides) table.push_back(stride.evaluate(sizes));
    table.push_back(0);
    table.push_back(form.constant.evaluate(sizes));
  }
}

}  // namespace plumb::backend::cpu
