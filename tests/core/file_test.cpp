#include "core/file.h"

#include <gtest/gtest.h>

#include <filesystem>

#include "plumb/error.h"

namespace plumb {
namespace {

namespace fs = std::filesystem;

class File : public testing::Test {
 protected:
  File() { EXPECT_NE(mkdtemp(folder.data()), nullptr); }
  ~File() override { fs::remove_all(folder); }

  static void put(const std::string& path, const std::string& text) {
    write_atomically(path, [&](const Sink& sink) { sink(text); });
  }

  std::string folder = testing::TempDir() + "plumb-XXXXXX";
};

TEST_F(File, AFailedWriteLeavesTheOldFileAndNoOther) {
  put(folder + "/a", "old");
  const auto failing = [](const Sink& sink) {
    sink(std::string(1 << 20, 'x'));
    throw Cancelled("stop");
  };
  EXPECT_THROW(write_atomically(folder + "/a", failing), Cancelled);
  EXPECT_EQ(map_file(folder + "/a").text(), "old");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 1);
}

TEST_F(File, WritingKeepsLinksPermissionsAndOpenMappings) {
  put(folder + "/a", "old");
  fs::permissions(folder + "/a", fs::perms(0600));
  fs::create_symlink("a", folder + "/link");
  const Bytes old = map_file(folder + "/link");
  put(folder + "/link", "new");
  EXPECT_TRUE(fs::is_symlink(folder + "/link"));
  EXPECT_EQ(fs::status(folder + "/a").permissions(), fs::perms(0600));
  EXPECT_EQ(map_file(folder + "/a").text(), "new");
  EXPECT_EQ(old.text(), "old");
}

TEST_F(File, EvictedBytesReadTheSame) {
  const std::string text(100000, 'q');
  put(folder + "/a", text);
  for (const Bytes& bytes : {map_file(folder + "/a"), Bytes::adopt(text)}) {
    evict(bytes.owner, bytes.span.data() + 5, text.size() - 5);
    EXPECT_EQ(bytes.text(), text);
  }
}

TEST_F(File, MissingFilesAndFoldersAreErrors) {
  EXPECT_THROW(map_file(folder + "/none"), FileError);
  EXPECT_THROW(map_file(folder), FileError);
  EXPECT_THROW(put(folder + "/none/a", ""), FileError);
  EXPECT_THROW(put(folder, ""), FileError);
}

}  // namespace
}  // namespace plumb
