// An input is a saved program's bytes. One that starts as a function does is put in a file with a
// proper checksum instead, with any interface after a `|`. What loads is run, between guard pages.

#include "ir/infer.hpp"
#include "runtime/lazy/handles.hpp"
#include "runtime/program/module.hpp"
#include "runtime/ship/container.hpp"
#include "tests/fuzz/fuzz.hpp"

#include <sys/mman.h>

namespace kfuse::test {
namespace {

constexpr std::size_t page = 4096;
constexpr std::int64_t most_elements = 1 << 12;

std::size_t whole_pages(std::size_t bytes) { return (bytes + page - 1) / page * page; }

/// Blocks take turns to touch the page before them and the one after.
void* allocate_guarded(std::size_t bytes, std::size_t alignment) {
  static std::atomic<unsigned> count = 0;
  if (bytes > 64 << 20) return nullptr;
  const std::size_t room = whole_pages(bytes);
  auto* start = static_cast<char*>(
      mmap(nullptr, room + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  require(start != MAP_FAILED && mprotect(start + page, room, PROT_READ | PROT_WRITE) == 0,
          "there is memory");
  return start + page + (++count % 2 == 0 ? 0 : (room - bytes) / alignment * alignment);
}

void free_guarded(void* data, std::size_t bytes) {
  char* first_page = static_cast<char*>(data) - reinterpret_cast<std::uintptr_t>(data) % page;
  munmap(first_page - page, whole_pages(bytes) + 2 * page);
}

std::string sealed(std::string_view input) {
  const auto eight = [](std::string_view form) {
    std::string list;
    for (int i = 0; i < 8; ++i) list += (i > 0 ? "," : "") + fmt::format(fmt::runtime(form), i);
    return '[' + list + ']';
  };
  const std::size_t bar = input.find('|');
  const std::string weights(page, '\1');
  runtime::Container container;
  container.entries = {{"f", {"F32", {1024}, weights}}, {"i", {"I64", {512}, weights}}};
  container.metadata["function"] = input.substr(0, bar);
  container.metadata["interface"] =
      bar != std::string_view::npos
          ? std::string(input.substr(bar + 1))
          : fmt::format(R"({{"constants":[],"notes":"","sizes":{},"inputs":{},"results":{}}})",
                        eight(R"("n{}")"), eight(R"({{"name":"x{}","axes":[]}})"),
                        eight(R"({{"name":"y{}","axes":[]}})"));
  std::string head;
  std::string file;
  for (const std::string_view part : container.write(head)) file += part;
  return file;
}

void run_if_small(const Program& program) {
  const runtime::Module& module = runtime::Handles::module(program);
  const auto is_small = [](const ir::Example& each) {
    return ir::element_count(each.shape) <= most_elements;
  };
  if (!std::ranges::all_of(module.function.values, is_small)) return;
  Program::Tensors inputs;
  for (const Parameter& each : program.interface().inputs) {
    const std::vector<std::int64_t> ones(2 * most_elements, each.dtype == DType::bool_ ? 0 : 1);
    inputs.push_back(program.engine().tensor(ones.data(), each.dtype, each.example));
  }
  std::ignore = program.run(inputs, module.example_sizes());
  program.engine().synchronize();
}

}  // namespace

void fuzz(std::string_view input) {
  static const Engine& engine =
      *new Engine(FusionConfig{}, {.threads = 1, .allocator = {allocate_guarded, free_guarded}});
  const bool is_text = input.starts_with("program");
  if (is_text && std::ranges::any_of(input, [](char c) { return (c & 0x80) != 0; })) return;
  try {
    run_if_small(Program::from_bytes(engine, is_text ? sealed(input) : std::string(input)));
  } catch (const Error& error) {
    require(error.code() != ErrorCode::internal && error.code() != ErrorCode::compilation_failed,
            error.what());
  }
}

}  // namespace kfuse::test
