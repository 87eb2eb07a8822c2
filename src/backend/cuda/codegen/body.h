#pragma once

#include <map>
#include <string>
#include <vector>

#include "backend/cuda/codegen/analysis.h"
#include "backend/cuda/codegen/code.h"
#include "backend/cuda/codegen/indexing.h"

namespace plumb::backend::cuda::codegen {

/// Writes a kernel's instructions for one vector of points. The schedule defines the coordinates
/// of lane 0, as i0, i1, ..., and says when each instruction is wanted; what it needs comes with
/// it. A value that differs between lanes is an array, and any other a scalar.
///
/// A Body remembers what is in scope, so a nested block of code works on a copy.
class Body {
 public:
  /// If `width` is not known to divide the axis, lanes past its end touch no memory.
  Body(const plan::Kernel& kernel, Parameters& parameters, int axis, int width);

  /// Says that `name` counts these axes row-major, which spares their coordinates where it can.
  void name_flat(std::vector<int> axes, std::string name);

  /// The number of lanes that instruction n has: 1 if they are all equal.
  int width_of(int n) const { return varies_[n] ? lanes_.width : 1; }
  /// The Pack that Load or Store n moves.
  std::string pack_type(int n) const;

  /// Reads Load n into `pack`, which is declared already. Its value comes from there from now on.
  void fetch(Code& code, int n, const std::string& pack);
  /// The same, into a new variable.
  void fetch(Code& code, int n);
  void use_fetched(int n, std::string pack) { packs_[n] = std::move(pack); }
  bool reads_constant(int n) const;
  bool is_fetched(int n) const { return !packs_[n].empty(); }

  /// Says that the variable `name` has instruction n's value.
  void use_value(int n, std::string name) { values_[n] = std::move(name); }
  /// Gives instruction n this value, an expression in lane `l`.
  void define(Code& code, int n, const std::string& expression);
  /// From now on the values of points outlive their block: they are arrays of `chunks`, indexed by
  /// `c`, whose declarations go to `declarations`.
  void keep_points(Code& declarations, int chunks);

  /// Computes instruction n, unless that is done, and gives its value in lane `l`.
  std::string lane(Code& code, int n);
  /// Declares an array with the value of n in each of `width` lanes, and gives its name.
  std::string spread(Code& code, int n, int width);

  /// The Pack that Store n writes.
  std::string packed_value(Code& code, int n);
  void write(Code& code, int n, const std::string& pack);
  /// Whether the overflow watch has to see what Store n writes.
  bool is_watched(int n) const { return watched_[n]; }
  /// What the watch is to note of that.
  std::string peak_rank(Code& code, int n);
  /// Shows it to the watch, if need be.
  void watch(Code& code, int n);
  /// Packs, writes and watches.
  void store(Code& code, int n);

  /// For lane `l` if `each_lane`, else for lane 0.
  std::string index_code(const Size& size, bool each_lane = false);

 private:
  bool varies(const Instruction& instruction) const;
  bool all_uniform(const std::vector<Condition>& conditions) const;
  std::string expression(Code& code, int n);
  std::string apply_code(Code& code, int n);
  std::optional<std::string> short_form(Code& code, int n);
  std::string index_name(int id, bool each_lane) const;
  std::string conditions_code(const std::vector<Condition>& conditions, bool each_lane,
                              bool in_range_too);
  std::string lanes_left();
  /// If Store n rounds a Relu to pairs of halves, the position of that Relu's operand.
  std::optional<int> stored_relu(int n) const;

  const plan::Kernel* kernel_;
  Parameters* parameters_;
  Lanes lanes_;
  bool ragged_;
  /// Each layer of a quantised model has its own scales. As arguments, they let layers share a
  /// text.
  bool literals_are_arguments_;
  std::vector<bool> varies_;
  std::vector<bool> rough_;
  std::vector<bool> watched_;
  std::map<int, int> indirect_;  ///< From an index's id to the instruction that gives it.
  std::vector<std::pair<FlatAxes, std::string>> flat_;

  std::vector<std::string> values_;
  std::vector<std::string> packs_;
  int arrays_ = 0;
  Code* declarations_ = nullptr;
  int chunks_ = 0;
};

/// One digit of a number that counts points: it adds `scale` times its value to a coordinate.
struct Digit {
  int axis;
  Size base;
  int64_t scale = 1;
};

/// A digit for each of `axes`, the fastest first. That of `vector_axis` counts vectors.
std::vector<Digit> digits_over(const Dims& extents, const std::vector<int>& axes, int vector_axis,
                               int width);
Size count_of(const std::vector<Digit>& digits);

/// Defines the coordinates that `number` stands for.
void define_coordinates(Code& code, const std::string& number, const std::vector<Digit>& digits,
                        Parameters& parameters);

struct LaunchBounds {
  int threads;
  int registers = 0;  ///< For a thread to use; if 0, the compiler chooses.
};

/// The whole text of a kernel whose body is `body`, and whose last parameters are `more`.
std::string kernel_text(const std::string& entry, LaunchBounds bounds, const Parameters& parameters,
                        const Code& body, const std::vector<std::string>& more = {});

}  // namespace plumb::backend::cuda::codegen
