// Describes classes: one with private members, a template, and a container of the program's own.
#include <nestra/nestra.hpp>

#include <cstdio>

/// The program's own container. Kernels call its members as they did before.
template <class T> class List {
  public:
    explicit List(int size) : items_(new T[size]()), size_(size) {}
    List(const List&) = delete;
    ~List() { delete[] items_; }

    __host__ __device__ T& operator[](int i) { return items_[i]; }
    __host__ __device__ int size() const { return size_; }

  private:
    // A friend that is defined in the class serves every T, and sees the private members.
    friend void describe(nestra::Fields& f, List& list) { f.array(list.items_, list.size_); }

    T* items_;
    int size_;
};

/// A template from a header that must not change gets its `describe` outside.
template <class T> struct Pair {
    T *first, *second;
};

template <class T> void describe(nestra::Fields& f, Pair<T>& pair) {
    f.object(pair.first);
    f.object(pair.second);
}

class Account {
  public:
    __device__ void add(float amount) {
        history_[int(balance_ += amount) % history_.size()] = amount;
    }
    float balance() const { return balance_; }
    float entry(int i) { return history_[i]; }

  private:
    friend void describe(nestra::Fields& f, Account& a) {
        f.member(a.owner_), f.member(a.history_);
    }

    std::string owner_ = "Ada";
    List<float> history_{4};
    float balance_ = 0;
};

__global__ void transfer(Pair<Account>* accounts) {
    accounts->first->add(1);
    accounts->second->add(2);
}

int main() {
    Account a, b;
    Pair<Account> accounts{&a, &b};
    auto d = nestra::upload(accounts);
    transfer<<<1, 1>>>(d.get());
    d.download_into(accounts);
    std::printf("the balances are %g and %g\n", a.balance(), b.balance());
    return a.balance() != 1 || b.entry(2) != 2;
}
