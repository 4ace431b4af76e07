// An input is a GGUF file. The chat example reads it, and takes one token through what it accepts.

#include "examples/chat/llama.hpp"
#include "tests/fuzz/fuzz.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <string>
#include <utility>

namespace kfuse::test {

void fuzz(std::string_view input) {
  static const Engine& engine = *new Engine(FusionConfig{}, {.threads = 1});
  const int file = memfd_create("gguf", 0);
  require(std::cmp_equal(write(file, input.data(), input.size()), input.size()), "there is memory");
  try {
    chat::Checkpoint checkpoint =
        chat::read_checkpoint(engine, "/proc/self/fd/" + std::to_string(file), 0);
    const chat::Tokenizer tokenizer(std::move(checkpoint.tokenizer));
    const chat::Tokens prompt = tokenizer.conversation("aba \u00e9").first;
    const chat::Llama model(engine, checkpoint, true);
    engine.eval(model.forward(engine.tensor(chat::Tokens{prompt.back()}), engine.arange(0, 1),
                              model.make_cache(1), {}));
  } catch (const Error& error) {
    require(error.code() != ErrorCode::internal && error.code() != ErrorCode::compilation_failed,
            error.what());
  } catch (const std::runtime_error& error) {
    require(std::string_view(error.what()).starts_with("/proc/self/fd/") ||
                std::string_view(error.what()).starts_with("the "),
            error.what());
  } catch (const std::invalid_argument& error) {
    require(std::string_view(error.what()).starts_with("the "), error.what());
  }
  close(file);
}

}  // namespace kfuse::test
