#include "core/file.h"
#include "plumb/accuracy.h"

namespace plumb {

std::string to_html(const Explanation& result) {
  std::string page =
#include "page.inc"
      ;
  // The data is JSON inside a script element, which only a '<' could end. The page's script puts
  // every string into a text node.
  std::string data;
  for (const char c : to_json(result))
    data += c == '<' ? std::string("\\u003c") : std::string(1, c);
  constexpr std::string_view kSlot = "{/*data*/}";
  return page.replace(page.find(kSlot), kSlot.size(), data);
}

void save_html(const Explanation& result, const std::string& path) {
  write_atomically(path, [&](const Sink& sink) { sink(to_html(result)); });
}

}  // namespace plumb
