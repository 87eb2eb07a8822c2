#include "ir/graph.h"

#include <algorithm>
#include <deque>
#include <iterator>

#include "core/fail.h"

namespace plumb::ir {

Sources merged(const Sources& a, const Sources& b) {
  Sources both;
  both.reserve(a.size() + b.size());
  std::ranges::set_union(a, b, std::back_inserter(both));
  return both;
}

const Constant* Value::constant() const {
  const auto* literal = producer ? producer->as<Literal>() : nullptr;
  return literal ? &literal->value : nullptr;
}

struct Graph::Storage {
  using Position = std::list<Node>::iterator;

  /// Ranks rise along the list, with gaps so that an insertion rarely renumbers its neighbours.
  struct Place {
    Position position;
    int64_t rank = 0;
  };
  static constexpr int64_t kGap = int64_t{1} << 32;
  static constexpr int64_t kNarrowestGap = int64_t{1} << 16;

  std::deque<Value> values;
  std::vector<bool> is_result;  ///< By value id.
  std::vector<Place> places;    ///< By node id.

  int64_t& rank(Position position) { return places[position->id].rank; }

  /// Ranks a new node by spreading out the shortest run of nodes from it on that has room.
  void give_rank(std::list<Node>& nodes, Position added) {
    const int64_t low = added == nodes.begin() ? 0 : rank(std::prev(added));
    auto end = std::next(added);
    if (end != nodes.end() && rank(end) - low > 1) {
      // Builders add many nodes in a row before one node, so most of the gap stays behind.
      rank(added) = low + std::max<int64_t>(1, (rank(end) - low) / 16);
      return;
    }
    int64_t count = 1;
    for (; end != nodes.end() && (rank(end) - low) / (count + 1) < kNarrowestGap; ++end) ++count;
    const int64_t gap = end == nodes.end() ? kGap : (rank(end) - low) / (count + 1);
    for (int64_t next = low + gap; added != end; ++added, next += gap) rank(added) = next;
  }
};

Graph::Graph() : storage_(std::make_unique<Storage>()) {}
Graph::~Graph() = default;

int Graph::node_count() const { return static_cast<int>(storage_->places.size()); }
int Graph::value_count() const { return static_cast<int>(storage_->values.size()); }

Value* Graph::add_parameter(Type type) {
  // Parameters lead the list, even those that are added late.
  const auto place = parameters_.empty()
                         ? nodes_.begin()
                         : std::next(storage_->places[parameters_.back()->producer->id].position);
  Node* before = place == nodes_.end() ? nullptr : &*place;
  return parameters_.emplace_back(insert(before, Parameter{std::move(type)}, {}, {})->output());
}

void Graph::add_result(Value* value) {
  results_.push_back(value);
  storage_->is_result[value->id] = true;
}

bool Graph::is_result(const Value* value) const { return storage_->is_result[value->id]; }

bool Graph::precedes(const Node* a, const Node* b) const {
  return storage_->places[a->id].rank < storage_->places[b->id].rank;
}

Node* Graph::insert(Node* before, Op op, std::vector<Value*> inputs, Sources sources,
                    std::vector<std::unique_ptr<Graph>> regions) {
  std::vector<Type> operands;
  operands.reserve(inputs.size());
  for (const Value* input : inputs) {
    ensure(input != nullptr && input->producer != nullptr, "an operand is a live value");
    operands.push_back(input->type);
  }
  std::vector<Type> types = infer(op, operands);

  const auto position = nodes_.insert(before ? storage_->places[before->id].position : nodes_.end(),
                                      Node{node_count(),
                                           std::move(op),
                                           std::move(inputs),
                                           {},
                                           std::move(regions),
                                           std::move(sources)});
  storage_->places.push_back({position});
  storage_->give_rank(nodes_, position);

  Node* node = &*position;
  for (Value* input : node->inputs) input->users.push_back(node);
  for (Type& type : types) {
    node->outputs.push_back(
        &storage_->values.emplace_back(Value{value_count(), std::move(type), node}));
    storage_->is_result.push_back(false);
  }
  return node;
}

void Graph::replace(Value* from, Value* to) {
  if (from == to) return;
  for (Node* user : from->users) {
    *std::ranges::find(user->inputs, from) = to;
    to->users.push_back(user);
  }
  from->users.clear();
  to->sensitivity = std::max(to->sensitivity, from->sensitivity);
  if (is_result(from)) {
    std::ranges::replace(results_, from, to);
    storage_->is_result[from->id] = false;
    storage_->is_result[to->id] = true;
  }
  // The longer list stays in place, which keeps a long chain of replacements linear.
  if (from->names.size() > to->names.size()) from->names.swap(to->names);
  std::ranges::move(from->names, std::back_inserter(to->names));
  from->names.clear();
  std::ranges::move(from->names_with_other_sign, std::back_inserter(to->names_with_other_sign));
  from->names_with_other_sign.clear();
}

void Graph::erase(Node* node) {
  ensure(!node->is<Parameter>(), "parameters are never erased");
  for (Value* output : node->outputs) {
    ensure(output->users.empty() && !is_result(output), "an erased node's outputs are unused");
    *output = Value{output->id};
  }
  for (Value* input : node->inputs) {
    std::vector<Node*>& users = input->users;
    *(users.back() == node ? users.end() - 1 : std::ranges::find(users, node)) = users.back();
    users.pop_back();
  }
  nodes_.erase(storage_->places[node->id].position);
}

}  // namespace plumb::ir
