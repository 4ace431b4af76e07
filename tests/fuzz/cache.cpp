#include "cache/disk_store.hpp"
#include "tests/fuzz/fuzz.hpp"

void kfuse::test::fuzz(std::string_view input) {
  using cache::DiskStore;
  const std::string_view key = input.substr(0, input.size() / 4);
  for (const std::string_view asked : {key, std::string_view("key"), std::string_view()}) {
    const std::optional<std::string> value = DiskStore::unseal(asked, input);
    require(!value || DiskStore::seal(asked, *value) == input, "only a sealed file is taken");
  }
  // No fuzzer guesses a checksum, so the input also says how to damage a good entry.
  const std::string_view value = input.substr(key.size());
  const std::string whole = DiskStore::seal(key, value);
  require(DiskStore::unseal(key, whole) == value, "an entry survives a round trip");
  require(key.empty() || !DiskStore::unseal(key.substr(1), whole), "another key is a miss");
  if (input.size() < 3) return;
  const auto byte = [&](std::size_t i) -> std::size_t {
    return static_cast<unsigned char>(input[i]);
  };
  const std::size_t place = (byte(0) << 8 | byte(1)) % whole.size();
  std::string altered = whole;
  altered[place] = input[2];
  require(altered == whole || !DiskStore::unseal(key, altered), "an altered entry is a miss");
  require(!DiskStore::unseal(key, whole.substr(0, place)), "a truncated entry is a miss");
}
