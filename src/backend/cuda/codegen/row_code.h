#pragma once

#include "backend/cuda/codegen/body.h"
#include "backend/cuda/codegen/statistics.h"

/// The text of a kernel that reduces. A team of threads shares a row (or, if the vector axis is
/// kept, a vector of rows), and a block has several slots for teams.
namespace plumb::backend::cuda::codegen {

struct RowShape {
  RowShape(const plan::Kernel& kernel, int axis, const Parameters& parameters);

  int axis;
  int width;
  bool along_rows;  ///< The vector axis is reduced, and a team's members are neighbours.
  std::vector<int> kept, reduced;
  Size rows;    ///< In vectors, if the vector axis is kept.
  Size length;  ///< In vectors, if it is reduced.
  std::vector<Statistic> statistics;
  int stages = 0;
  int passes = 0;  ///< One more than `stages` if points are stored after the last reduction.

  int state_lanes() const { return along_rows ? 1 : width; }
  /// The room that a statistic's state has in memory.
  int state_bytes() const;
};

struct Teams {
  int team = 1;
  int slots = 1;
  int threads() const { return team * slots; }
};

/// For a row of static length. Each thread loads all of its share at once, and keeps it in
/// registers from one pass to the next.
std::string resident_text(const std::string& entry, const plan::Kernel& kernel,
                          const RowShape& shape, Teams teams, Parameters& parameters);

/// The same as the body of a function that every block of another kernel calls for every row, a
/// block's worth for each value of `turn`. Each block has a buffer `own` to itself, and only the
/// first stores to the others.
Code repeated_rows_code(const plan::Kernel& kernel, const RowShape& shape, Teams teams,
                        Parameters& parameters, plan::BufferId own);

inline constexpr int kMaxRowThreads = 512;
inline constexpr int kMaxColumnThreads = 256;

/// For any row: each pass loads it again. The last parameters are `team`, `slots`, `parts`, `phase`
/// and `workspace`. A row that is cut into several parts takes a launch for each stage and a last
/// one: phase p does pass p and leaves its states in the workspace, as [statistic, row, part], for
/// the later phases to merge. A phase of -1 does everything.
std::string streaming_text(const std::string& entry, const plan::Kernel& kernel,
                           const RowShape& shape, Parameters& parameters);

}  // namespace plumb::backend::cuda::codegen
