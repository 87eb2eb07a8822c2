#include "fuzz/fuzz.h"
#include "runtime/files/engine_file.h"
#include "runtime/files/sections.h"

/// Checksums would stop every mutation at the door. So input that does not start as an engine file
/// is cut at each "####" into the sections of one, with the right checksums.
void plumb::fuzz(const Bytes& input) {
  if (runtime::starts_as_engine(input)) {
    runtime::read_engine_file(input, "fuzz.plumb");
    return;
  }
  std::string file;
  const Sink sink = [&](std::string_view part) { file += part; };
  runtime::SectionWriter writer(sink, {"PLUMBENG", 1, "engine file"});
  std::string_view rest = input.text();
  for (const char* tag : {"record", "graph", "weights"}) {
    const std::string_view section = rest.substr(0, rest.find("####"));
    writer.add(tag, section);
    rest.remove_prefix(std::min(rest.size(), section.size() + 4));
  }
  writer.finish();
  runtime::read_engine_file(Bytes::adopt(file), "fuzz.plumb");
}
