#pragma once

#include <span>
#include <vector>

#include "import/import.h"
#include "plumb/options.h"

/// Matching a call's inputs to what a model, a profile and a compiled program take.
namespace plumb::runtime {

/// The shapes of one input that the model declares and the profile allows. It points into both.
class AllowedShapes {
 public:
  AllowedShapes(const model::ValueInfo& declared, const BuildOptions& profile);
  /// Throws InputError for any other.
  void check(const Shape& shape) const;

 private:
  const model::ValueInfo* declared_;
  const Shape* smallest_;  ///< Null if there is no such limit.
  const Shape* largest_;
};

inline void check_shape(const model::ValueInfo& declared, const BuildOptions& profile,
                        const Shape& shape) {
  AllowedShapes(declared, profile).check(shape);
}

/// The tensor in the declared type. A float takes any float, and an integer any integer that fits.
Tensor convert_input(const model::ValueInfo& declared, const Tensor& tensor);

/// The position of a named input or output. Throws InputError, listing the names that there are.
size_t position_of(const std::vector<model::ValueInfo>& declared, const std::string& name,
                   std::string_view what);

/// A required or an optional input. Throws as position_of does.
const model::ValueInfo& declared_input(const model::Graph& graph, const std::string& name);

/// Binds the symbols that the inputs decide, and gives whether the signature accepts those inputs.
/// The rest of `sizes` keeps the typical values. Without `example.values`, only shapes are looked
/// at.
bool bind_inputs(const import::Signature& signature, const import::Example& example,
                 Bindings& sizes);

/// The same from a shape for each of the signature's inputs, or null for one that need not be
/// checked, and the values of any that have Signature::Input::elements.
bool bind_shapes(const import::Signature& signature, std::span<const Shape* const> shapes,
                 std::span<const Tensor> elements, Bindings& sizes);

/// Whether the symbols that the inputs' shapes bind are within their bounds, and the guards hold.
bool accepts_sizes(const import::Signature& signature, const Bindings& sizes);

/// Whether binding needs the values of inputs, and not only their shapes.
bool reads_values(const import::Signature& signature);

/// The symbols that the inputs' shapes bind, each once.
std::vector<const Atom*> shape_symbols(const import::Signature& signature);

Shapes input_shapes(const import::Signature& signature, const Bindings& sizes);

}  // namespace plumb::runtime
