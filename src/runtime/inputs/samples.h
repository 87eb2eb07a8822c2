#pragma once

#include "import/import.h"
#include "runtime/inputs/input_roles.h"

/// Seeded values for one input.
namespace plumb::runtime {

/// For each parameter of the graph: the smallest extent that its values index, or 0 if none.
Dims find_index_limits(const ir::Graph& graph);

/// The first shows the most of a model's behaviour, and the last is the least likely to be refused.
///
///              Varied                   Plain          Trivial
///   Data       normal; integers are 1   0.5 to 1.5; 2  0
///   Index      any below the limit      0 or 1         0
///   Position   from first_position      from 0         0
///   Length     some rows are shorter    the limit      1
///   Mask       rows end in padding      hides nothing  hides nothing
enum class Variety : uint8_t { Varied, Plain, Trivial };

struct SampleRequest {
  std::string name;
  DType dtype = DType::F32;
  Shape shape;
  InputRole role;  ///< With the limit that holds at these sizes.
  Variety variety = Variety::Varied;
  int64_t first_position = 0;
  size_t choice = 0;  ///< Which of a Switch's values.
  uint64_t seed = 0;
};

/// The same request gives the same values on every platform.
Tensor sample_tensor(const SampleRequest& request);

}  // namespace plumb::runtime
