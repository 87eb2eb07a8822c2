#pragma once

#include <stdexcept>

#include "plumb/export.h"

namespace plumb {

/// The base of everything that Plumb throws. The message is one that a user can act on.
class PLUMB_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An option or a call that makes no sense.
class PLUMB_API UsageError : public Error {
 public:
  using Error::Error;
};

/// A file that cannot be read or written, or that is not what it should be.
class PLUMB_API FileError : public Error {
 public:
  using Error::Error;
};

/// A model that breaks the ONNX specification or one of Plumb's limits.
class PLUMB_API ModelError : public Error {
 public:
  using Error::Error;
};

/// A valid model that uses an operator, type or attribute value that Plumb lacks.
class PLUMB_API UnsupportedError : public ModelError {
 public:
  using ModelError::ModelError;
};

/// A wrong input name, type or shape, or a value that the model cannot take.
class PLUMB_API InputError : public Error {
 public:
  using Error::Error;
};

/// The device or one of its libraries is missing, failed, or ran out of memory.
class PLUMB_API DeviceError : public Error {
 public:
  using Error::Error;
};

/// Monitor::cancelled asked for the work to stop.
class PLUMB_API Cancelled : public Error {
 public:
  using Error::Error;
};

/// A fault in Plumb itself.
class PLUMB_API InternalError : public Error {
 public:
  using Error::Error;
};

}  // namespace plumb
