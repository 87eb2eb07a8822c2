#pragma once

#include "import/import.h"
#include "plumb/engine.h"
#include "runtime/inputs/input_roles.h"

namespace plumb::runtime {

/// The typical sizes, but for the symbols that the given shapes bind.
Bindings sizes_near(const import::Signature& signature, const Shapes& given);

/// Ways to complete the given shapes, the likeliest first. There is at least one. Those after the
/// first serve a model whose demands on its sizes the importer could not work out.
std::vector<Shapes> candidate_shapes(const Engine& engine, const std::vector<InputRole>& roles,
                                     const Shapes& given);

}  // namespace plumb::runtime
