#include "core/queue.h"

#include <algorithm>
#include <list>
#include <vector>

#include "core/errors.h"
#include "core/memory.h"

namespace sim {
namespace {

Ticket last_ticket = 0;
std::vector<Ticket> finished_through;  // By stream.
std::list<Work> queued;                // In ticket order, which respects every dependency.

void run_work(const Work& work) {
  try {
    work.run(work);
  } catch (const Fault& fault) {
    record(Fault{fault.status, format("%s\n  in %s on stream %u", fault.message.c_str(),
                                      work.name.c_str(), work.stream)});
  }
  close_allocations();
  finished_through[work.stream] = work.ticket;
}

}  // namespace

void Clock::merge(const Clock& other) {
  for (const auto& [stream, ticket] : other.latest_) {
    latest_[stream] = std::max(latest_[stream], ticket);
  }
  std::erase_if(latest_, [](auto entry) { return entry.second <= finished_through[entry.first]; });
}

bool Clock::covers(StreamId stream, Ticket ticket) const {
  const auto found = latest_.find(stream);
  return found != latest_.end() && found->second >= ticket;
}

bool Clock::is_finished() const {
  return std::all_of(latest_.begin(), latest_.end(),
                     [](auto entry) { return entry.second <= finished_through[entry.first]; });
}

Receipt Work::receipt() const { return {name, stream, ticket, last_ticket}; }

StreamId new_stream_id() {
  finished_through.push_back(0);
  return finished_through.size() - 1;
}

Ticket new_ticket() { return ++last_ticket; }

void enqueue(Work work) { queued.push_back(std::move(work)); }

void finish(const Clock& clock) {
  for (auto work = queued.begin(); work != queued.end();) {
    if (clock.covers(work->stream, work->ticket)) {
      run_work(*work);
      work = queued.erase(work);
    } else {
      ++work;
    }
  }
}

void finish_everything() {
  for (; !queued.empty(); queued.pop_front()) run_work(queued.front());
}

bool is_history(const Receipt& earlier) {
  return queued.empty() || earlier.finished_at < queued.front().ticket;
}

}  // namespace sim
