// Files and child processes.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace sim {

std::optional<std::string> read_file(const std::string& path);
void write_file(const std::string& path, std::string_view text);

struct Outcome {
  bool succeeded;
  std::string output;  // Both stdout and stderr.
};

Outcome run_command(const std::vector<std::string>& command, const std::string& directory);

}  // namespace sim
