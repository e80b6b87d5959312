#include "kernel/system.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>

#include "core/errors.h"

namespace sim {
namespace {

std::string read_and_close(int descriptor) {
  std::string text;
  char buffer[16384];
  while (const ssize_t count = read(descriptor, buffer, sizeof buffer)) {
    if (count > 0) {
      text.append(buffer, count);
    } else if (errno != EINTR) {
      break;
    }
  }
  close(descriptor);
  return text;
}

// The compiler has no use for the stand-ins, and would load them in each of its processes.
std::vector<char*> environment_without_preload() {
  std::vector<char*> variables;
  for (char** each = environ; *each; ++each) {
    if (!std::string_view(*each).starts_with("LD_PRELOAD=")) variables.push_back(*each);
  }
  variables.push_back(nullptr);
  return variables;
}

}  // namespace

std::optional<std::string> read_file(const std::string& path) {
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return std::nullopt;
  return read_and_close(descriptor);
}

void write_file(const std::string& path, std::string_view text) {
  std::FILE* file = std::fopen(path.c_str(), "we");
  const bool is_written = file && std::fwrite(text.data(), 1, text.size(), file) == text.size();
  if (file && std::fclose(file) == 0 && is_written) return;
  throw Refusal{CUDA_ERROR_UNKNOWN, format("writing %s: %s", path.c_str(), std::strerror(errno))};
}

Outcome run_command(const std::vector<std::string>& command, const std::string& directory) {
  std::vector<char*> arguments;
  for (const std::string& each : command) arguments.push_back(const_cast<char*>(each.c_str()));
  arguments.push_back(nullptr);

  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return {false, std::strerror(errno)};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
  posix_spawn_file_actions_addchdir_np(&actions, directory.c_str());
  pid_t child;
  const int error = posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(),
                                 environment_without_preload().data());
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  const std::string output = read_and_close(ends[0]);
  if (error) return {false, format("%s: %s", arguments[0], std::strerror(error))};

  int status = -1;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {}
  return {status == 0, output};
}

}  // namespace sim
