// The part of Storages that has each part of a Concat written where it belongs in the whole.

#include <algorithm>

#include "plan/choices.h"
#include "plan/coordinates.h"
#include "plan/kernel/kernel_edit.h"
#include "plan/memory/storage.h"

namespace plumb::plan {
namespace {

/// A region that starts or strides off this boundary would cost its writer its vector stores.
constexpr int64_t kRegionAlignmentBytes = 16;

void add_regions(const ir::Value& value, const Storage& storage, std::vector<Write>& regions,
                 const Fusion& fusion) {
  if (!value.producer->is<ir::Concat>() || fusion.of(value).group >= 0)
    return regions.push_back({&value, storage});
  for (const Write& part : regions_of(*value.producer, storage))
    add_regions(*part.value, part.storage, regions, fusion);
}

bool is_vector_aligned(const Write& region, DType dtype) {
  const auto view = as_view(region.storage.buffer, region.storage.address, region.value->dims());
  const int64_t unit = kRegionAlignmentBytes / static_cast<int64_t>(byte_size(dtype));
  const auto aligned = [&](const Size& size) { return size.known_divisor() % unit == 0; };
  if (!view || !aligned(view->offset)) return false;
  for (size_t k = 0; k < view->dims.size(); ++k) {
    if (view->dims[k] != 1 && !aligned(view->strides[k] == 1 ? view->dims[k] : view->strides[k]))
      return false;
  }
  return true;
}

}  // namespace

std::vector<Write> regions_of(const ir::Node& concat, const Storage& whole) {
  const int axis = concat.as<ir::Concat>()->axis;
  std::vector<Write> regions;
  Size start = 0;
  for (const ir::Value* part : concat.inputs) {
    Dims coordinates = indices_over(part->dims());
    coordinates[axis] += start;
    if (!is_empty(part->dims()))
      regions.push_back({part, {whole.buffer, whole.address.with_indices(coordinates)}});
    start += part->dims()[axis];
  }
  return regions;
}

void Storages::store_assembly(const Assembly& assembly) {
  const ir::Value& last = *assembly.concats.back().value;
  Dims dims = last.dims();
  dims[1] = assembly.end - assembly.begin;
  const Storage whole = allocate(dims, precisions_.stored(last), channels_last_order(last.rank()),
                                 Buffer::Role::Temporary);
  buffers_.back().sources = last.producer->sources;
  const auto place = [&](const Assembly::Run& run) {
    Dims coordinates = indices_over(run.value->dims());
    coordinates[1] += run.start - assembly.begin;
    const Storage region{whole.buffer, whole.address.with_indices(coordinates)};
    locate(*run.value, region);
    return Write{run.value, region};
  };
  for (const Assembly::Run& concat : assembly.concats) place(concat);
  for (const Assembly::Run& part : assembly.parts)
    writes_[fusion_.of(*part.value).group].push_back(regions_.emplace_back(place(part)));
}

std::optional<Storage> Storages::store_in_parts(const ir::Value& value, DType dtype,
                                                const ir::Axes& order, std::vector<Write>& copies) {
  if (!value.producer->is<ir::Concat>() || fusion_.of(value).group >= 0) return std::nullopt;
  std::vector<Write> regions;
  const auto buffer = static_cast<BufferId>(buffers_.size());
  add_regions(value, {buffer, dense_address(value.dims(), order)}, regions, fusion_);

  std::vector<Write> direct;
  std::vector<Write> copied;
  for (const Write& region : regions) {
    const ir::Value& part = *region.value;
    const bool is_direct = fusion_.is_member(part) && fusion_.of(part).group >= segment_start_ &&
                           precisions_.stored(part) == dtype && is_vector_aligned(region, dtype);
    (is_direct ? direct : copied).push_back(region);
  }
  // One copy of the whole is quicker than several of its parts.
  const ir::Sources& sources = value.producer->sources;
  if (direct.empty() || copied.size() > 1 || !journal_.allows(kConcatInPlace, sources))
    return std::nullopt;

  journal_.record(kConcatInPlace, sources);
  for (const Write& region : direct) writes_[fusion_.of(*region.value).group].push_back(region);
  regions_.insert(regions_.end(), direct.begin(), direct.end());
  copies.insert(copies.end(), copied.begin(), copied.end());
  return declare(value, dtype, order, Buffer::Role::Temporary);
}

}  // namespace plumb::plan
