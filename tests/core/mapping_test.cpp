#include "core/mapping.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>

#include "plumb/error.h"

namespace plumb {
namespace {

TEST(Mapping, AFileThatIsCutReadsAsZerosAndIsReported) {
  const std::string path = testing::TempDir() + "plumb-cut-" + std::to_string(::getpid());
  write_atomically(path, [](const Sink& sink) { sink(std::string(1 << 20, 'w')); });
  const Bytes file = map_weights(path);
  EXPECT_NO_THROW(require_unchanged(file.owner));
  std::filesystem::resize_file(path, 10);
  std::filesystem::remove(path);
  EXPECT_EQ(file.text().back(), '\0');
  EXPECT_THROW(require_unchanged(file.owner), FileError);
}

}  // namespace
}  // namespace plumb
