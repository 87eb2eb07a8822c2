#include "io/base64.h"

#include <array>
#include <cstdint>

#include "core/fail.h"

namespace plumb::io {
namespace {

constexpr std::string_view kDigits =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
constexpr uint8_t kSkipped = 64;
constexpr uint8_t kInvalid = 65;

constexpr std::array<uint8_t, 256> kValues = [] {
  std::array<uint8_t, 256> values{};
  values.fill(kInvalid);
  for (size_t i = 0; i < kDigits.size(); ++i) values[static_cast<uint8_t>(kDigits[i])] = i;
  for (const uint8_t skipped : {'=', ' ', '\t', '\r', '\n'}) values[skipped] = kSkipped;
  return values;
}();

}  // namespace

std::string to_base64(std::string_view bytes) {
  std::string text;
  text.reserve(bytes.size() / 3 * 4 + 4);
  uint32_t window = 0;
  int bits = 0;
  for (const char byte : bytes) {
    window = (window << 8) | static_cast<uint8_t>(byte);
    for (bits += 8; bits >= 6; bits -= 6) text += kDigits[(window >> (bits - 6)) & 63];
  }
  if (bits > 0) text += kDigits[(window << (6 - bits)) & 63];
  return text.append((4 - text.size() % 4) % 4, '=');
}

std::string from_base64(std::string_view text) {
  std::string bytes;
  bytes.reserve(text.size() / 4 * 3);
  uint32_t window = 0;
  int bits = 0;
  for (const char digit : text) {
    const uint8_t value = kValues[static_cast<uint8_t>(digit)];
    if (value == kInvalid) fail<FileError>("its data is not base64");
    if (value == kSkipped) continue;
    window = (window << 6) | value;
    bits += 6;
    if (bits < 8) continue;
    bits -= 8;
    bytes += static_cast<char>(window >> bits);
  }
  return bytes;
}

}  // namespace plumb::io
