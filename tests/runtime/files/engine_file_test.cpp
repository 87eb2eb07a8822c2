#include "runtime/files/engine_file.h"

#include <gtest/gtest.h>

#include "model/edit.h"
#include "plumb/doctor.h"
#include "plumb/engine.h"
#include "plumb/error.h"
#include "runtime/files/sections.h"

namespace plumb::runtime {
namespace {

/// An engine that negates, as another release or device would have saved it, with a compiled part
/// that this one cannot read.
std::string foreign_engine(const std::string& release, const std::string& device_name) {
  model::Model source{.opsets = {{"", 17}}, .ir_version = 9};
  source.graph.inputs = {model::declare("x", DType::F32, {2})};
  source.graph.outputs = {model::declare("y", DType::F32, {2})};
  source.graph.nodes = {{.op_type = "Neg", .inputs = {"x"}, .outputs = {"y"}}};
  model::finalize(source);
  std::string bytes;
  write_engine_file([&](std::string_view part) { bytes += part; },
                    {{.device = "cpu"}, release, device_name}, source,
                    [](const Sink& sink) { sink("not in this release's form"); });
  return bytes;
}

TEST(EngineFile, OneFromAnotherReleaseRecompilesAndSaysSo) {
  std::string notes;
  const Monitor monitor{.log = [&](LogLevel level, std::string_view message) {
    if (level == LogLevel::Note) notes += message;
  }};
  const Engine engine = deserialize(foreign_engine("0.0.1", "a GPU"), {}, monitor);
  EXPECT_NE(notes.find("built by Plumb 0.0.1"), std::string::npos) << notes;
  EXPECT_NE(notes.find("recompiling"), std::string::npos);
  const Tensor y = engine.run({{"x", Tensor({2}, std::vector<float>{1, -2})}}).at("y");
  EXPECT_EQ(y.values<float>()[0], -1);
  EXPECT_EQ(y.values<float>()[1], 2);
}

TEST(EngineFile, AStrictLoadRefusesOneForAnotherDevice) {
  try {
    deserialize(foreign_engine(version(), "a GPU"), {.strict = true});
    FAIL() << "it was loaded";
  } catch (const FileError& error) {
    EXPECT_NE(std::string(error.what()).find("built for a GPU"), std::string::npos);
  }
}

TEST(EngineFile, ASizeThatNoIntegerHoldsIsRefused) {
  std::string bytes;
  const Sink sink = [&](std::string_view part) { bytes += part; };
  SectionWriter writer(sink, {"PLUMBENG", 1, "engine file"});
  writer.add("record", R"({"min_shapes": {"x": [4e89]}})");
  for (const char* tag : {"graph", "weights", "compiled"}) writer.add(tag, "");
  writer.finish();
  try {
    deserialize(bytes);
    FAIL() << "it was loaded";
  } catch (const FileError& error) {
    EXPECT_NE(std::string(error.what()).find("not whole"), std::string::npos) << error.what();
  }
}

}  // namespace
}  // namespace plumb::runtime
