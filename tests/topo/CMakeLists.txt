mgi_c_tests(cards nics)
mgi_python_tests()
