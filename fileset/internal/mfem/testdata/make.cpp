// Writes the sets of sets.tar.gz, and beside each root ROOT.expected, which holds
// the name of the format and then one line "PIECE NAME" for each member.
//
// With conda-forge's mfem (4.8), in an empty directory:
//
//	c++ make.cpp -lmfem -o ../make && ../make && tar -czf ../sets.tar.gz .
#include <fstream>
#include <mfem.hpp>

static void save(const std::string &name, int digits, const std::vector<std::string> &fields) {
  auto mesh = mfem::Mesh::MakeCartesian1D(2);
  mfem::H1_FECollection elements(1, 1);
  mfem::FiniteElementSpace space(&mesh, &elements);
  mfem::GridFunction values(&space);
  values = 1.0;
  mfem::VisItDataCollection set(name, &mesh);
  for (auto &field : fields) set.RegisterField(field, &values);
  set.SetPadDigits(digits);
  set.SetCycle(0);
  set.Save();

  // This collection pads only the cycle as it is told; ranks have six digits.
  std::string zero(6, '0'), dir = name + "_" + std::string(digits, '0');
  std::ofstream expected(dir + ".mfem_root.expected");
  expected << "mfem\n0 " << dir << "/mesh." << zero << "\n";
  for (auto &field : fields) expected << "0 " << dir << "/" << field << "." << zero << "\n";
}

int main() {
  save("bare", 6, {});
  save("fields", 6, {"50%d full", "Internal Energy", "température"});
  save("narrow", 2, {"u"});
}
