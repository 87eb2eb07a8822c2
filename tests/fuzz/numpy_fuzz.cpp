#include "fuzz/fuzz.h"
#include "io/npy.h"
#include "io/npz.h"

void plumb::fuzz(const Bytes& input) {
  if (io::is_zip(input.text())) {
    io::parse_npz(input.text());
    return;
  }
  const Tensor tensor = io::parse_npy(input.text());
  const io::NpyFile file(tensor);
  const Tensor again = io::parse_npy(file.header + std::string(io::bytes_of(file.elements)));
  require(again.shape() == tensor.shape() && io::bytes_of(again) == io::bytes_of(tensor));
}
