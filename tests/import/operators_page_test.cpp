#include <gtest/gtest.h>

#include <fstream>
#include <sstream>

#include "import/import.h"

namespace plumb::import {
namespace {

constexpr std::string_view kHeader = "| operator | from opset | refused |\n|---|---|---|\n";

TEST(OperatorsPage, EndsWithTheImportersOwnTable) {
  std::stringstream page;
  page << std::ifstream(OPERATORS_PAGE).rdbuf();
  std::string current = page.str().substr(0, page.str().find(kHeader)).append(kHeader);
  for (const OperatorSupport& row : supported_operators())
    current +=
        "| " + row.name + " | " + std::to_string(row.first_opset) + " | " + row.limits + " |\n";
  if (current == page.str()) return;
  const std::string path = testing::TempDir() + "operators.md";
  std::ofstream(path) << current;
  FAIL() << "the page is out of date: cp " << path << " " << OPERATORS_PAGE;
}

}  // namespace
}  // namespace plumb::import
