// Threads, memory and errors for the CPU kernels.
#pragma once

#include <atomic>
#include <cstddef>
#include <exception>

#include "common.h"

namespace lens {

// Hands out the numbers 0 to count - 1, each once, to whichever thread asks next.
class Tasks {
 public:
  explicit Tasks(i64 count) : count_(count) {}

  bool take(i64& task) {
    task = next_.fetch_add(1, std::memory_order_relaxed);
    return task < count_;
  }

 private:
  std::atomic<i64> next_{0};
  const i64 count_;
};

// Calls `work(argument)` on up to `threads` threads at once, the caller's among them.
void run_on_threads(void (*work)(void*), void* argument, int threads);

// Calls `worker(Tasks&)` on up to `threads` threads. Returns false if memory ran out.
template <class Worker>
bool share_tasks(i64 count, int threads, Worker worker) {
  struct Job {
    Worker& worker;
    Tasks tasks;
    std::atomic<bool> failed{false};
  } job{worker, Tasks(count)};
  const auto work = [](void* argument) {
    Job& job = *static_cast<Job*>(argument);
    try {
      job.worker(job.tasks);
    } catch (const std::exception&) {
      job.failed = true;
    }
  };
  if (threads > 1 && count > 1) {
    run_on_threads(work, &job, threads);
  } else {
    work(&job);
  }
  return !job.failed;
}

// Filling a large, fresh tensor costs mostly page faults, and huge pages avoid most of them.
void prefer_huge_pages(void* data, std::size_t bytes);

}  // namespace lens
