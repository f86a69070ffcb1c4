mgi_c_tests(plan)
mgi_python_tests()
