#pragma once

#include <array>
#include <string>
#include <string_view>

#include "core/fail.h"
#include "rewrite/target.h"

namespace plumb::backend {

/// What all NVIDIA GPUs of one compute capability have in common. Rates are dense operations per
/// multiprocessor and clock, with fp32 sums. GeForce cards reach half of the tensor cores' rate.
struct Architecture {
  int number;        ///< 10 * major + minor.
  int shared_bytes;  ///< The most that one block can have.
  int threads;       ///< That one multiprocessor can hold.
  int half_rate;
  int fp32_rate;
};

inline constexpr auto kArchitectures = std::to_array<Architecture>({
    {75, 64 << 10, 1024, 1024, 128},    // T4, RTX 20
    {80, 163 << 10, 2048, 2048, 128},   // A100, A30
    {86, 99 << 10, 1536, 1024, 256},    // A10, A40, RTX 30
    {87, 163 << 10, 1536, 2048, 256},   // Jetson Orin
    {89, 99 << 10, 1536, 1024, 256},    // L4, L40S, RTX 40
    {90, 227 << 10, 2048, 4096, 256},   // H100, H200
    {100, 227 << 10, 2048, 8192, 256},  // B200
    {120, 99 << 10, 1536, 1024, 256},   // RTX 50
});

/// The entry for `number`, or for the latest one before it.
constexpr const Architecture& nearest_architecture(int number) {
  const Architecture* found = kArchitectures.data();
  for (const Architecture& entry : kArchitectures)
    if (entry.number <= number) found = &entry;
  return *found;
}

/// From "sm_86". Throws UsageError.
inline const Architecture& parse_architecture(std::string_view name) {
  std::string known;
  for (const Architecture& entry : kArchitectures) {
    const std::string entry_name = fmt::format("sm_{}", entry.number);
    if (name == entry_name) return entry;
    known += known.empty() ? entry_name : ", " + entry_name;
  }
  fail<UsageError>("unknown GPU architecture '{}'; choose one of {}", name, known);
}

inline rewrite::Target gpu_target(int architecture) {
  rewrite::Target target = rewrite::Target::gpu();
  target.int8_products = target.int8_grouped = target.int8_weights = target.int4_weights = true;
  target.fp8_products = architecture >= 89;
  target.applies_prologues = architecture == 90;
  return target;
}

}  // namespace plumb::backend
